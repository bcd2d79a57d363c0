#include "agent/cluster/manifest/pod_settings.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/cluster/manifest/json_items.h"
#include "agent/cluster/manifest/pod_users.h"
#include "agent/host/accelerators.h"
#include "common/api/pod_builder_contract.h"
#include "common/api/pod_contract.h"
#include "common/base/mount_path.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/kernel_options.h"

namespace buildml::agent {
namespace {

void ReadSizeKeys(ConfigMap& map, Amounts& size) {
  map.Parse("cpus", [&size](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(size[kCpuResource], text == "0" ? 0 : ParseMillicpus(text));
    return absl::OkStatus();
  });
  for (const auto& entry : LabelMap{{"memory", kMemoryResource}, {"disk", kDiskResource}}) {
    map.Parse(entry.first, [&](const std::string& text) -> absl::Status {
      ASSIGN_OR_RETURN(const Bytes bytes, ParseBytes(text));
      size[entry.second] = std::min(bytes.count(), kLargestAmount);
      return absl::OkStatus();
    });
  }
}

void ReadJobLabels(ConfigMap& map, LabelMap& labels) {
  map.Read("labels", labels);
  for (const auto& [key, value] : labels) {
    if (!IsUtf8(key) || !IsUtf8(value)) map.Fail("labels", "expected UTF-8 text");
  }
}

DeviceSet ReadDeclaredDevices(ConfigMap& entry) {
  v1::Device device;
  entry.Read("kind", *device.mutable_kind());
  device.set_resource(UsualResourceOf(device.kind()));
  if (device.resource().empty()) entry.Fail("a device needs a kind: cuda, rocm or tpu");
  entry.Parse("resource", [&device](const std::string& text) {
    device.set_resource(text);
    if (IsLabelKey(text) && KindOfResource(text) == device.kind()) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(text), " is not a resource of the kind ", Quote(device.kind())));
  });
  entry.Parse("arch", [&device](const std::string& text) {
    device.set_arch(text);
    if (IsPlainName(text) && (device.kind() != kCuda || text.starts_with("sm_"))) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError("expected a name such as sm_90, gfx942 or v5e");
  });
  entry.Parse("driver", [&device](const std::string& text) {
    device.set_driver_version(text);
    if (device.kind() == kCuda && IsDriverVersionText(text)) return absl::OkStatus();
    return absl::InvalidArgumentError("expected the version of NVIDIA's driver, such as 580.95.05");
  });
  std::string model;
  Bytes memory;
  int count = 1;
  entry.Read("model", model);
  entry.Read("memory", memory);
  entry.Read("count", count);
  if (count < 1 || count > kMostDevicesOfResource) {
    entry.Fail("count", absl::StrCat("expected 1 to ", kMostDevicesOfResource));
  }
  device.set_model(Printable(model));
  device.set_memory_bytes(memory.count());
  return {std::move(device), count};
}

void ReadGroupSelector(ConfigMap& entry, const PodTemplate& pod_template, DeclaredGroup& group) {
  constexpr char kKey[] = "selector";
  entry.Read(kKey, group.selector);
  if (group.selector.empty()) entry.Fail("a node group needs a selector: the labels of its nodes");
  LabelMap fixed = ReadLabelMap(MemberOf(pod_template.spec(), "nodeSelector"));
  for (const auto& [key, value] : group.selector) {
    if (!IsLabelKey(key) || !IsLabelValue(value)) {
      entry.Fail(kKey, Quote(absl::StrCat(key, "=", value)) + " is not a label of Kubernetes");
    } else if (fixed.contains(key) && fixed[key] != value) {
      entry.Fail(kKey, absl::StrCat("the template's nodeSelector has another value for ", key));
    }
  }
  for (const LabelMap* selector : {&fixed, &group.selector}) {
    const auto arch = selector->find(kArchLabel);
    if (arch != selector->end() && ParseArch(arch->second).value_or("") != group.arch) {
      entry.Fail("arch", absl::StrCat("a selector has another value for ", kArchLabel));
    }
  }
}

void ReadDeclaredGroup(ConfigMap& entry, PodSettings& settings) {
  DeclaredGroup group;
  entry.Read("name", group.name);
  if (!IsPlainName(group.name)) {
    entry.Fail("a node group needs a name of letters, digits, \".\", \"_\" or \"-\"");
  } else if (std::ranges::count(settings.node_groups, group.name, &DeclaredGroup::name) > 0) {
    entry.Fail("name", "two node groups are named " + group.name);
  }
  entry.Parse("arch", [&group](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(group.arch, ParseArch(text));
    return absl::OkStatus();
  });
  if (!entry.Has("arch")) entry.Fail("a node group needs an arch: x86_64 or aarch64");
  ReadGroupSelector(entry, settings.pod_template, group);
  entry.Read("max_nodes", group.max_nodes);
  ReadSizeKeys(entry, group.size);
  if (group.max_nodes > 0 && !(entry.Has("cpus") && entry.Has("memory"))) {
    entry.Fail("a node group with max_nodes needs cpus and memory, since it may have no node yet");
  }
  ReadJobLabels(entry, group.labels);
  entry.Read("accelerator_jobs_only", group.accelerator_jobs_only);
  std::set<std::string> resources;
  entry.ReadMaps("devices", [&](ConfigMap& map) {
    const DeviceSet& set = group.devices.emplace_back(ReadDeclaredDevices(map));
    if (!resources.insert(set.device.resource()).second) {
      map.Fail("two entries have the resource " + Quote(set.device.resource()));
    }
  });
  settings.node_groups.push_back(std::move(group));
}

// Whether a mount of the template's volume `name` could show what is in the volume `other`.
bool VolumesOverlap(const PodTemplate& pod_template, const std::string& name,
                    const std::string& other) {
  const auto member = [&](const std::string& volume, const char* kind, const char* key) {
    return TextMember(MemberOf(pod_template.volume(volume), kind), key);
  };
  const auto paths_overlap = [&](const char* kind) {
    if (!pod_template.volume(name).contains(kind) || !pod_template.volume(other).contains(kind)) {
      return false;
    }
    // The top folder is no mount path, and holds everything.
    const std::string a = CleanMountPath(member(name, kind, "path")).value_or("");
    const std::string b = CleanMountPath(member(other, kind, "path")).value_or("");
    return a.empty() || b.empty() || IsAtOrUnder(a, b) || IsAtOrUnder(b, a);
  };
  const std::string claim = member(name, "persistentVolumeClaim", "claimName");
  return name == other || paths_overlap("hostPath") ||
         (paths_overlap("nfs") &&
          member(name, "nfs", "server") == member(other, "nfs", "server")) ||
         (!claim.empty() && claim == member(other, "persistentVolumeClaim", "claimName"));
}

absl::Status CheckIsInTemplate(const PodTemplate& pod_template, const std::string& volume) {
  if (!pod_template.volume(volume).is_null()) return absl::OkStatus();
  return absl::InvalidArgumentError("the Pod template has no volume " + Quote(volume));
}

void ReadOfferedVolume(ConfigMap& entry, bool knows_template, PodSettings& settings) {
  OfferedVolume offered;
  entry.Parse("path", [&](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(offered.path, CleanMountPath(text));
    for (const OfferedVolume& other : settings.volumes) {
      if (IsAtOrUnder(other.path, offered.path) || IsAtOrUnder(offered.path, other.path)) {
        return absl::InvalidArgumentError("it overlaps " + Quote(other.path));
      }
    }
    return absl::OkStatus();
  });
  entry.Parse("volume", [&](const std::string& text) {
    offered.volume = text;
    return knows_template ? CheckIsInTemplate(settings.pod_template, text) : absl::OkStatus();
  });
  entry.Read("writable", offered.writable);
  if (!entry.Has("path") || !entry.Has("volume")) entry.Fail("a volume needs a path and a volume");
  if (!offered.path.empty()) settings.volumes.push_back(std::move(offered));
}

absl::Status CheckCacheVolume(const PodSettings& settings) {
  const PodTemplate& pod_template = settings.pod_template;
  RETURN_IF_ERROR(CheckIsInTemplate(pod_template, settings.cache_volume));
  std::vector<std::string> reachable;
  reachable.reserve(settings.volumes.size());
  for (const OfferedVolume& offered : settings.volumes) reachable.push_back(offered.volume);
  for (const nlohmann::json& mount :
       JsonItems(MemberOf(pod_template.container(pod_contract::kJobContainer), "volumeMounts"))) {
    reachable.push_back(TextMember(mount, "name"));
  }
  for (const std::string& name : reachable) {
    if (!VolumesOverlap(pod_template, name, settings.cache_volume)) continue;
    return absl::InvalidArgumentError(absl::StrCat("jobs can mount the volume ", Quote(name),
                                                   ", and would reach every scope's caches there"));
  }
  return absl::OkStatus();
}

void ReadAllowedCapabilities(ConfigMap& file, PodSettings& settings) {
  constexpr char kKey[] = "capabilities";
  file.Read(kKey, settings.capabilities);
  for (std::string& name : settings.capabilities) {
    name = pipeline::CapabilityName(name);
    if (name.empty() || !IsMadeOf(name, "_")) {
      file.Fail(kKey, Quote(name) + " is not a capability, such as SYS_PTRACE");
    } else if (ReachesPastJob(name)) {
      file.Fail(kKey, name + " would let a job reach its node or its attempt's credential");
    } else if (settings.restricted && name != "NET_BIND_SERVICE") {
      file.Fail(kKey, "pod_security: restricted does not allow " + name);
    }
  }
}

void ReadImageKey(ConfigMap& file, const char* key, std::string& image) {
  file.Parse(key, [&image](const std::string& text) {
    image = text;
    if (!text.empty() && IsMadeOf(text, "-_./:@[]")) return absl::OkStatus();
    return absl::InvalidArgumentError(Quote(text) + " is not the reference of an image");
  });
}

void CheckBuildKitMayRun(ConfigMap& file, const PodSettings& settings) {
  if (settings.buildkit_image.empty()) return;
  const std::optional<PodUser> user = FixedUserOf(settings);
  if (settings.restricted) {
    file.Fail("buildkit_image", "BuildKit cannot run with pod_security \"restricted\"");
  } else if (user && user->uid != pod_contract::kBuilderUser) {
    file.Fail("buildkit_image",
              absl::StrCat("BuildKit runs as the user ", pod_contract::kBuilderUser,
                           ", and the Pod template has runAsUser: ", user->uid));
  }
}

// False if the template has a fault, so that what it holds is not known.
bool ReadTemplateKey(ConfigMap& file, const Path& folder, PodSettings& settings) {
  constexpr char kKey[] = "pod_template";
  bool is_known = !file.Has(kKey);
  file.Parse(kKey, [&](const std::string& name) -> absl::Status {
    const Path path = folder / name;
    ASSIGN_OR_RETURN(const std::string text, ReadFile(path, MiB(1)));
    absl::StatusOr<PodTemplate> parsed = PodTemplate::Parse(text, path);
    if (parsed.ok()) {
      settings.pod_template = *std::move(parsed);
      is_known = true;
      return absl::OkStatus();
    }
    for (const absl::string_view fault : absl::StrSplit(parsed.status().message(), '\n')) {
      file.Fail(kKey, std::string(fault));
    }
    return absl::OkStatus();
  });
  return is_known;
}

void ReadPodKeys(ConfigMap& file, PodSettings& settings) {
  file.ReadJoined("pod_server", settings.pod_server);
  ReadImageKey(file, "agent_image", settings.agent_image);
  ReadImageKey(file, "buildkit_image", settings.buildkit_image);
  if (!file.Has("agent_image")) file.Fail("agent_image is required: buildml's image for Pods");
  file.Parse("pod_security", [&settings](const std::string& text) {
    settings.restricted = text == "restricted";
    if (settings.restricted || text == "baseline") return absl::OkStatus();
    return absl::InvalidArgumentError(Quote(text) + " is not baseline or restricted");
  });
  if (const std::optional<PodUser> user = FixedUserOf(settings); user && user->uid == 0) {
    file.Fail("pod_template", "it has runAsUser: 0, which runAsNonRoot and \"restricted\" forbid");
  }
  CheckBuildKitMayRun(file, settings);
  ReadAllowedCapabilities(file, settings);
  file.Read("stop_grace", settings.stop_grace);
  file.ReadPositive("finally_timeout", settings.finally_timeout);
}

void ReadCapacityKeys(ConfigMap& file, PodSettings& settings) {
  file.Read("max_pods", settings.max_pods);
  file.Read("max_pending_pods", settings.max_pending_pods);
  file.ReadPositive("pending_timeout", settings.pending_timeout);
  file.Parse("default_memory", [&settings](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(settings.default_memory, ParseBytes(text));
    if (*settings.default_memory >= MiB(6)) return absl::OkStatus();
    return absl::InvalidArgumentError("expected at least 6 MiB");
  });
  file.ReadMap("reserved", [&settings](ConfigMap& map) { ReadSizeKeys(map, settings.reserved); });
  ReadJobLabels(file, settings.labels);
  file.Read("node_labels", settings.node_labels);
  for (const std::string& key : settings.node_labels) {
    if (!IsLabelKey(key)) file.Fail("node_labels", Quote(key) + " is not the key of a label");
  }
  file.ReadMaps("node_groups", [&](ConfigMap& entry) { ReadDeclaredGroup(entry, settings); });
}

}  // namespace

void ReadPodSettings(ConfigMap& file, const Path& folder, PodSettings& settings) {
  const bool knows_template = ReadTemplateKey(file, folder, settings);
  ReadPodKeys(file, settings);
  ReadCapacityKeys(file, settings);
  file.ReadMaps("volumes",
                [&](ConfigMap& entry) { ReadOfferedVolume(entry, knows_template, settings); });
  file.Parse("cache_volume", [&](const std::string& text) {
    settings.cache_volume = text;
    return text.empty() || !knows_template ? absl::OkStatus() : CheckCacheVolume(settings);
  });
  file.ReadPositive("cache_retention", settings.cache_retention);
}

AllowedVolumes AllowedVolumesOf(const PodSettings& settings) {
  AllowedVolumes allowed;
  for (const OfferedVolume& offered : settings.volumes) {
    v1::AllowedVolume& volume = *allowed.Add();
    volume.set_path(offered.path);
    volume.set_writable(offered.writable);
  }
  return allowed;
}

}  // namespace buildml::agent
