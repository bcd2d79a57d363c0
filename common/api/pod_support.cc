#include "common/api/pod_support.h"

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace buildml {
namespace {

std::string CannotWorkInPod(absl::string_view what, absl::string_view because) {
  return absl::StrCat(what, " cannot work in a Pod, ", because);
}

std::string WhyContainerNotInPod(const v1::ContainerSettings& container) {
  if (container.privileged()) {
    return CannotWorkInPod("container.privileged", "which has no privileged container");
  }
  if (const std::string& network = container.network();
      !network.empty() && network != "bridge" && network != "default") {
    return CannotWorkInPod("container.network " + Quote(network),
                           "whose one network also carries the job's log and files");
  }
  if (container.host_ipc()) {
    return CannotWorkInPod("container.ipc \"host\"", "which shares nothing with its node");
  }
  if (!container.devices().empty()) {
    return CannotWorkInPod("container.devices", "which gets devices only by runs_on.accelerator");
  }
  if (!container.groups().empty()) {
    return CannotWorkInPod("container.groups", "whose groups come from the pool's Pod template");
  }
  for (const std::string& name : container.capabilities()) {
    if (name != "NET_ADMIN" && name != "NET_RAW") continue;
    return CannotWorkInPod(name + " in container.capabilities",
                           "whose one network also carries the attempt's credential");
  }
  return "";
}

}  // namespace

std::string WhyNotInPod(const v1::JobSpec& spec) {
  if (spec.has_bake()) {
    if (!spec.has_compile()) return "";
    return CannotWorkInPod("\"bake\" with \"compile\"", "whose BuildKit cannot reach the launcher");
  }
  if (!spec.has_image()) {
    return CannotWorkInPod("a job without \"image\"", "which runs nothing on its node");
  }
  if (spec.image().pinned_reference().empty()) {
    return CannotWorkInPod("the local image " + Quote(spec.image().reference()),
                           "which takes its image from a registry");
  }
  if (spec.engine()) return CannotWorkInPod("\"engine: true\"", "which has no engine's socket");
  if (spec.has_commit_image()) {
    return CannotWorkInPod("\"commit_image\"", "which has no engine to make an image of it");
  }
  return WhyContainerNotInPod(spec.container());
}

}  // namespace buildml
