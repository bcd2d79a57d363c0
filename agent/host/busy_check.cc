#include "agent/host/busy_check.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/host/system_files.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// Maps each path that is open on the host to a process that has it open. This covers containers
// too, where a device has the same path as on the host.
Holders OpenNodes(const Path& root) {
  Holders holders;
  for (const std::string& pid : SystemNames(root / "proc")) {
    if (LeadingNumber(pid) == 0) continue;
    const Path folder = root / "proc" / pid / "fd";
    for (const std::string& fd : SystemNames(folder)) {
      const Path target = LinkTarget(folder / fd);
      if (target.is_absolute()) holders.emplace(target, pid);
    }
  }
  return holders;
}

std::string HeldBy(const std::string& pid, const Path& root) {
  const std::string name = Printable(SystemText(root / "proc" / pid / "comm"));
  return absl::StrCat("still busy after its job: process ", pid,
                      name.empty() ? "" : absl::StrCat(" (", name, ")"), " holds it");
}

}  // namespace

std::string BusyCheck::Problem(const v1::Device& device) {
  if (device.kind() == kCuda && absl::StartsWith(device.selector(), "GPU-")) {
    return NvidiaProblem(device);
  }
  for (const std::string& node : device.nodes()) {
    if (!IsOwnNode(node)) continue;
    const Holders& holders = NodeHolders(device);
    if (const auto holder = holders.find(node); holder != holders.end()) {
      return HeldBy(holder->second, settings_.system_root);
    }
  }
  return "";
}

std::string BusyCheck::NvidiaProblem(const v1::Device& device) {
  if (!nvidia_) nvidia_ = NvidiaHolders(settings_.tool_timeout);
  // Without nvidia-smi the GPU counts as free, since one declared in the settings needs no tool.
  if (absl::IsNotFound(nvidia_->status())) return "";
  if (!nvidia_->ok()) {
    return absl::StrCat("may still be busy after its job: ", nvidia_->status().message());
  }
  const auto holder = (*nvidia_)->find(device.selector());
  return holder == (*nvidia_)->end() ? "" : HeldBy(holder->second, settings_.system_root);
}

const Holders& BusyCheck::NodeHolders(const v1::Device& device) {
  if (device.kind() == kRocm) {
    if (!amd_) amd_ = AmdHolders(settings_.system_root);
    if (amd_->ok()) return **amd_;
  }
  if (!open_nodes_) open_nodes_ = OpenNodes(settings_.system_root);
  return *open_nodes_;
}

// Whether having `node` open means using one device. Jobs on other devices hold the control
// nodes, and NVIDIA's persistence daemon holds all of that vendor's.
bool BusyCheck::IsOwnNode(const std::string& node) const {
  if (node == "/dev/kfd" || node == "/dev/vfio/vfio" || absl::StartsWith(node, "/dev/nvidia")) {
    return false;
  }
  return absl::c_count_if(host_.devices(), [&node](const v1::Device& device) {
           return device.problem().empty() && absl::c_linear_search(device.nodes(), node);
         }) <= 1;
}

}  // namespace buildml::agent
