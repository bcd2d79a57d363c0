#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "agent/host/accelerators.h"
#include "agent/host/system_files.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr char kKfd[] = "sys/class/kfd/kfd";

// A GPU, or a partition of one, in the driver's topology.
struct Node {
  Path folder;
  std::string properties;

  uint64_t Get(absl::string_view key) const { return LeadingNumber(FieldOf(properties, key)); }
  std::string RenderName() const { return absl::StrCat("renderD", Get("drm_render_minor")); }
  std::string RenderNode() const { return absl::StrCat("/dev/dri/", RenderName()); }
};

// The GPUs, in the order in which ROCm numbers them. Those that this process's cgroup may not use
// are left out, because the kernel hides their properties.
std::vector<Node> GpuNodes(const Path& root) {
  const Path folder = root / kKfd / "topology/nodes";
  std::vector<Node> nodes;
  for (const std::string& name : SystemNames(folder)) {
    Node node = {folder / name, SystemText(folder / name / "properties")};
    if (node.Get("simd_count") > 0) nodes.push_back(std::move(node));
  }
  return nodes;
}

// A stable name for the node's physical card: its unique id, or else its PCI address. The render
// minor can change at boot, so it is the last resort.
std::string Card(const Node& node) {
  if (node.Get("unique_id") != 0) return absl::StrFormat("amd-%016x", node.Get("unique_id"));
  const uint64_t location = node.Get("location_id");
  if (location == 0) return absl::StrCat("amd-", node.RenderName());
  return absl::StrFormat("amd-%04x:%02x:%02x", node.Get("domain"), location >> 8,
                         (location >> 3) & 0x1f);
}

v1::Device Gpu(const Node& node, const Path& root) {
  v1::Device gpu;
  gpu.set_kind(kRocm);
  if (const uint64_t version = node.Get("gfx_target_version"); version != 0) {
    gpu.set_arch(absl::StrFormat("gfx%d%x%x", version / 10000, version / 100 % 100, version % 100));
  }
  gpu.set_model(
      Printable(SystemText(root / "sys/class/drm" / node.RenderName() / "device/product_name")));
  const std::string bank = SystemText(node.folder / "mem_banks/0/properties");
  gpu.set_memory_bytes(static_cast<int64_t>(LeadingNumber(FieldOf(bank, "size_in_bytes"))));
  gpu.add_nodes("/dev/kfd");
  gpu.add_nodes(node.RenderNode());
  return gpu;
}

// Whether `process` has memory or a queue on the GPU. Open files would not tell, because a ROCm
// process opens every GPU that it can.
bool UsesGpu(const Path& process, const std::string& gpu_id) {
  if (LeadingNumber(SystemText(process / absl::StrCat("vram_", gpu_id))) > 0) return true;
  const std::vector<std::string> queues = SystemNames(process / "queues");
  return std::any_of(queues.begin(), queues.end(), [&](const std::string& queue) {
    return SystemText(process / "queues" / queue / "gpuid") == gpu_id;
  });
}

}  // namespace

Scan ScanAmd(const Path& system_root) {
  Scan scan = {.absence = Exists(system_root / kKfd) ? "the amdgpu driver no longer lists it"
                                                     : "the amdgpu driver is not loaded"};
  const std::vector<Node> nodes = GpuNodes(system_root);
  std::map<std::string, int> partitions;
  for (const Node& node : nodes) ++partitions[Card(node)];
  std::map<std::string, int> numbered;
  for (const Node& node : nodes) {
    const std::string card = Card(node);
    const bool whole = partitions[card] == 1;
    v1::Device gpu = Gpu(node, system_root);
    gpu.set_id(whole ? card : absl::StrCat(card, "-p", numbered[card]++));
    gpu.set_selector(whole && node.Get("unique_id") != 0
                         ? absl::StrFormat("GPU-%016x", node.Get("unique_id"))
                         : absl::StrCat(scan.found.size()));
    scan.found.push_back({gpu, card});
  }
  return scan;
}

absl::StatusOr<Holders> AmdHolders(const Path& system_root) {
  const Path folder = system_root / kKfd / "proc";
  if (!Exists(folder)) return absl::NotFoundError("the amdgpu driver lists no processes");
  Holders holders;
  for (const Node& node : GpuNodes(system_root)) {
    const std::string gpu_id = SystemText(node.folder / "gpu_id");
    for (const std::string& pid : SystemNames(folder)) {
      if (UsesGpu(folder / pid, gpu_id)) holders.emplace(node.RenderNode(), pid);
    }
  }
  return holders;
}

}  // namespace buildml::agent
