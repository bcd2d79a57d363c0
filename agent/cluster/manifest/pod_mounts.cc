#include "agent/cluster/manifest/pod_mounts.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "agent/cluster/manifest/json_items.h"
#include "common/api/pod_contract.h"
#include "common/api/volumes.h"
#include "common/base/mount_path.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr char kCredentialVolume[] = "buildml-credential";
constexpr char kShmVolume[] = "buildml-shm";
constexpr char kShmPath[] = "/dev/shm";

nlohmann::json WriteMount(const pod_contract::Mount& mount) {
  nlohmann::json written = {{"name", mount.volume}, {"mountPath", mount.path}};
  if (!mount.sub_path.empty()) written["subPath"] = mount.sub_path;
  if (mount.read_only) written["readOnly"] = true;
  return written;
}

absl::StatusOr<nlohmann::json> MountOfOfferedVolume(const PodSettings& settings,
                                                    const v1::Volume& asked) {
  ASSIGN_OR_RETURN(const std::string source, CleanMountPath(asked.source()));
  ASSIGN_OR_RETURN(const std::string target, CleanMountPath(asked.target()));
  v1::Volume clean = asked;
  clean.set_source(source);
  const std::string refusal = WhyVolumeIsRefused(clean, AllowedVolumesOf(settings));
  if (!refusal.empty()) return absl::InvalidArgumentError(refusal);
  const OfferedVolume& offered = *std::ranges::find_if(
      settings.volumes, [&](const OfferedVolume& one) { return IsAtOrUnder(source, one.path); });
  nlohmann::json mount = WriteMount(
      {.volume = offered.volume,
       .sub_path = std::string(absl::StripPrefix(source.substr(offered.path.size()), "/")),
       .path = target,
       .read_only = !asked.writable()});
  // The file systems that are mounted under a node's folder would otherwise stay writable.
  if (!asked.writable() && settings.pod_template.volume(offered.volume).contains("hostPath")) {
    mount["recursiveReadOnly"] = "IfPossible";
  }
  return mount;
}

// The mounts whose paths a pipeline may choose, by those paths.
absl::StatusOr<std::map<std::string, nlohmann::json>> MountsOfJob(const PodSettings& settings,
                                                                  const v1::JobSpec& spec,
                                                                  const CacheCopies& caches) {
  std::map<std::string, nlohmann::json> mounts;
  for (pod_contract::Mount& mount : pod_contract::JobMounts(spec)) {
    if (const auto copy = caches.find(mount.cache); copy != caches.end()) {
      mount.volume = settings.cache_volume;
      mount.sub_path = copy->second;
    }
    mounts[mount.path] = WriteMount(mount);
  }
  for (const v1::Volume& volume : spec.container().volumes()) {
    ASSIGN_OR_RETURN(nlohmann::json mount, MountOfOfferedVolume(settings, volume));
    const std::string path = TextMember(mount, "mountPath");
    for (const auto& [other, unused] : mounts) {
      if (!IsAtOrUnder(path, other) && !IsAtOrUnder(other, path)) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("the volume at ", Quote(path), " overlaps ", Quote(other)));
    }
    mounts[path] = std::move(mount);
  }
  return mounts;
}

nlohmann::json ShmVolume(const v1::Assignment& order) {
  // The size that engines give /dev/shm by themselves.
  constexpr int64_t kLeast = MiB(64).count();
  const int64_t stated = order.spec().container().shm_bytes();
  const int64_t limit = order.grant().memory_limit_bytes();
  nlohmann::json folder = {{"medium", "Memory"}};
  // Without a size, Kubernetes makes it as large as the Pod's memory may be.
  if (stated > 0 || limit > 0) {
    const Amounts size = {{kMemoryResource, stated > 0 ? stated : std::max(limit, kLeast)}};
    folder["sizeLimit"] = WriteAmounts(size)[kMemoryResource];
  }
  return {{"name", kShmVolume}, {"emptyDir", std::move(folder)}};
}

std::set<std::string> VolumesInUse(const nlohmann::json& spec) {
  std::set<std::string> names;
  for (const char* containers : {"initContainers", "containers"}) {
    for (const nlohmann::json& container : JsonItems(MemberOf(spec, containers))) {
      for (const char* uses : {"volumeMounts", "volumeDevices"}) {
        for (const nlohmann::json& use : JsonItems(MemberOf(container, uses))) {
          names.insert(TextMember(use, "name"));
        }
      }
    }
  }
  return names;
}

}  // namespace

void MountInAgent(const PodSettings& settings, const CacheCopies& caches,
                  nlohmann::json& container) {
  nlohmann::json& mounts = container["volumeMounts"];
  mounts.push_back(
      WriteMount({.volume = pod_contract::kFilesVolume, .path = pod_contract::kFilesMount}));
  mounts.push_back(
      WriteMount({.volume = pod_contract::kLinkVolume, .path = pod_contract::kLinkMount}));
  mounts.push_back(WriteMount(
      {.volume = kCredentialVolume, .path = pod_contract::kCredentialMount, .read_only = true}));
  if (caches.empty()) return;
  mounts.push_back(
      WriteMount({.volume = settings.cache_volume, .path = pod_contract::kCacheVolumeMount}));
}

absl::Status MountInJob(const PodSettings& settings, const v1::JobSpec& spec,
                        const CacheCopies& caches, nlohmann::json& container) {
  ASSIGN_OR_RETURN(auto own, MountsOfJob(settings, spec, caches));
  nlohmann::json& mounts = container["volumeMounts"];
  bool has_shm = own.contains(kShmPath);
  // A mount inside the template's would hide the operator's files, or make a folder among them.
  for (const nlohmann::json& mount : JsonItems(mounts)) {
    const std::string taken = CleanMountPath(TextMember(mount, "mountPath")).value_or("/");
    has_shm |= taken == kShmPath;
    for (const auto& [path, unused] : own) {
      if (!IsAtOrUnder(path, taken)) continue;
      return absl::InvalidArgumentError(absl::StrCat("the job needs the path ", Quote(path),
                                                     ", and the cluster's Pod template mounts ",
                                                     Quote(taken)));
    }
  }
  if (!has_shm) own[kShmPath] = WriteMount({.volume = kShmVolume, .path = kShmPath});
  for (auto& [path, mount] : own) mounts.push_back(std::move(mount));
  return absl::OkStatus();
}

void AddPodVolumes(const v1::Assignment& order, const std::string& secret, nlohmann::json& spec) {
  nlohmann::json::array_t volumes = JsonItems(spec["volumes"]);
  for (const char* name : {pod_contract::kFilesVolume, pod_contract::kLinkVolume}) {
    volumes.push_back({{"name", name}, {"emptyDir", nlohmann::json::object()}});
  }
  const nlohmann::json key = {{"key", pod_contract::kCredentialKey},
                              {"path", pod_contract::kCredentialKey}};
  volumes.push_back(
      {{"name", kCredentialVolume},
       {"secret", {{"secretName", secret}, {"items", nlohmann::json::array({key})}}}});
  volumes.push_back(ShmVolume(order));
  // Even an unused claim would tie the Pod to its volume's nodes.
  const std::set<std::string> in_use = VolumesInUse(spec);
  std::erase_if(volumes,
                [&](const auto& one) { return !in_use.contains(TextMember(one, "name")); });
  spec["volumes"] = std::move(volumes);
}

}  // namespace buildml::agent
