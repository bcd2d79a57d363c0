#include "agent/cluster/manifest/pod_template.h"

#include <algorithm>
#include <array>
#include <functional>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/cluster/manifest/amounts.h"
#include "agent/cluster/manifest/json_items.h"
#include "agent/cluster/manifest/node_devices.h"
#include "agent/cluster/manifest/selectors.h"
#include "agent/cluster/manifest/template_yaml.h"
#include "common/api/pod_contract.h"
#include "common/base/mount_path.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

using TemplateVisitor = std::function<void(const std::string& path, const nlohmann::json& value)>;

// Calls `visit` on each value that `pattern` leads to. Its keys have "." between them, and "*"
// stands for each item of a list and each member of a map.
void ForEachValue(const nlohmann::json& value, const std::string& path, absl::string_view pattern,
                  const TemplateVisitor& visit) {
  if (pattern.empty()) return visit(path, value);
  const std::pair<std::string, absl::string_view> parts =
      absl::StrSplit(pattern, absl::MaxSplits('.', 1));
  if (!value.is_structured()) return;
  for (const auto& [key, inner] : value.items()) {
    if (parts.first != "*" && parts.first != key) continue;
    ForEachValue(inner,
                 value.is_array() ? absl::StrCat(path, "[", key, "]")
                                  : absl::StrCat(path, path.empty() ? "" : ".", key),
                 parts.second, visit);
  }
}

class TemplateChecker {
 public:
  TemplateChecker(const nlohmann::json& document, TemplateFaults& faults)
      : document_(document), faults_(faults) {}

  // Checks the type of all that MakePod adds to. The API server checks the rest.
  void CheckTypes() {
    const std::string nodes = "spec.affinity.nodeAffinity";
    const std::string required = absl::StrCat(nodes, ".", kRequiredAffinity);
    const std::string terms = required + ".nodeSelectorTerms";
    Expect(
        {"", "metadata", "metadata.labels", "metadata.annotations", "spec", "spec.nodeSelector",
         "spec.affinity", nodes, required, terms + ".*", "spec.securityContext", "spec.volumes.*",
         "spec.initContainers.*", "spec.containers.*", "spec.containers.*.resources",
         "spec.containers.*.resources.requests", "spec.containers.*.resources.limits",
         "spec.containers.*.securityContext", "spec.containers.*.securityContext.capabilities"},
        &nlohmann::json::is_object, "\"key: value\" lines");
    Expect(
        {terms, terms + ".*.matchExpressions", terms + ".*.matchFields",
         absl::StrCat(nodes, ".", kPreferredAffinity), "spec.tolerations", "spec.volumes",
         "spec.imagePullSecrets", "spec.initContainers", "spec.containers", "spec.containers.*.env",
         "spec.containers.*.volumeMounts", "spec.containers.*.securityContext.capabilities.add",
         "spec.containers.*.securityContext.capabilities.drop"},
        &nlohmann::json::is_array, "a list");
    Expect({"metadata.labels.*", "metadata.annotations.*", "spec.nodeSelector.*"},
           &nlohmann::json::is_string, "one value");
    for (const std::string context :
         {"spec.securityContext", "spec.containers.*.securityContext"}) {
      Expect({context + ".runAsUser", context + ".runAsGroup"}, &nlohmann::json::is_number_integer,
             "a number");
    }
  }

  void CheckMetadata() {
    AllowOnly("*", {"metadata", "spec"});
    AllowOnly("metadata.*", {"labels", "annotations"});
    for (const char* part : {"metadata.labels", "metadata.annotations", "spec.nodeSelector"}) {
      Each(part, [this](const std::string& path, const nlohmann::json& map) {
        for (const auto& [key, value] : ReadLabelMap(map)) CheckLabel(path, key, value);
      });
    }
  }

  void CheckSpec() {
    Refuse("spec", {"resources", "ephemeralContainers"}, kIsOurs);
    RefuseAllBut("spec.restartPolicy", "Never");
    Refuse("spec", {"nodeName"}, "use nodeSelector, so that Kubernetes checks the node's room");
    RefuseTrue("spec", {"hostPID", "hostIPC", "hostNetwork", "shareProcessNamespace"});
    for (const char* list : {"spec.volumes.*.name", "spec.*.*.volumeMounts.*.name"}) {
      Each(list, [this](const std::string& path, const nlohmann::json& name) {
        if (JsonText(name).starts_with(kOwnVolumePrefix)) {
          faults_.Add(path, absl::StrCat("names that start with ", kOwnVolumePrefix, " are taken"));
        }
      });
    }
    Each("spec.volumes.*.name", [this](const std::string& path, const nlohmann::json& name) {
      if (!JsonText(name).starts_with("kube-api-access-")) return;
      faults_.Add(path,
                  "Kubernetes added this token to the Pod that was copied; remove it and its "
                  "mounts, or jobs would get one");
    });
    Each("spec.*.*.volumeMounts.*", [this](const std::string& path, const nlohmann::json& mount) {
      const std::string name = TextMember(mount, "name");
      if (!name.starts_with(kOwnVolumePrefix) &&
          NamedItem(MemberOf(MemberOf(document_, "spec"), "volumes"), name).is_null()) {
        faults_.Add(path, "spec.volumes has no volume " + Quote(name));
      }
    });
    Refuse("spec.initContainers.*.resources.limits", {kDiskResource},
           "Kubernetes would hold all of a job's files to this limit; remove it");
    Each("spec.initContainers.*.name", [this](const std::string& path, const nlohmann::json& name) {
      if (IsOwnContainer(JsonText(name))) faults_.Add(path, "list it under spec.containers");
    });
  }

  void CheckContainers() {
    std::set<std::string> names;
    Each("spec.containers.*", [&](const std::string& path, const nlohmann::json& container) {
      const std::string name = TextMember(container, "name");
      if (!IsOwnContainer(name)) {
        return faults_.Add(path,
                           "expected the name \"job\" or \"agent\"; a sidecar goes under "
                           "spec.initContainers, with restartPolicy: Always");
      }
      if (!names.insert(name).second) faults_.Add(path, "two containers are named " + name);
      for (const char* part : {"requests", "limits"}) {
        CheckResources(absl::StrCat(path, ".resources.", part),
                       MemberOf(MemberOf(container, "resources"), part), name);
      }
    });
    Refuse("spec.containers.*",
           {"image", "command", "args", "workingDir", "lifecycle", "restartPolicy",
            "restartPolicyRules", "livenessProbe", "startupProbe"},
           kIsOurs);
    RefuseAllBut("spec.containers.*.terminationMessagePath", "/dev/termination-log");
    RefuseTrue("spec.containers.*.securityContext", {"privileged"});
    Each("spec.containers.*.env.*.name",
         [this](const std::string& path, const nlohmann::json& name) {
           if (name == "NVIDIA_VISIBLE_DEVICES") faults_.Add(path, kIsOurs);
         });
    Each("spec.containers.*.securityContext.capabilities.add.*",
         [this](const std::string& path, const nlohmann::json& name) {
           if (ReachesPastJob(JsonText(name))) faults_.Add(path, kGivesTooMuch);
         });
    Each("spec.containers.*.volumeMounts.*.mountPath",
         [this](const std::string& path, const nlohmann::json& text) {
           const absl::StatusOr<std::string> clean = CleanMountPath(JsonText(text));
           if (!clean.ok()) return faults_.Add(path, clean.status().message());
           if (IsAtOrUnder(*clean, "/buildml")) faults_.Add(path, "/buildml is taken");
         });
  }

  void CheckUsers() {
    std::set<int64_t> users;
    for (const char* pattern :
         {"spec.securityContext.runAsUser", "spec.containers.*.securityContext.runAsUser"}) {
      Each(pattern, [&](const std::string& path, const nlohmann::json& user) {
        users.insert(user.get<int64_t>());
        if (users.size() > 1) faults_.Add(path, "\"job\" and \"agent\" must have the same user");
      });
    }
  }

 private:
  static constexpr char kIsOurs[] = "buildml decides this; remove it";
  static constexpr char kGivesTooMuch[] =
      "this would let a job reach its node or its attempt's credential; remove it";

  static bool IsOwnContainer(const std::string& name) {
    return name == pod_contract::kJobContainer || name == pod_contract::kAgentContainer;
  }

  void Each(absl::string_view pattern, const TemplateVisitor& visit) const {
    ForEachValue(document_, "", pattern, visit);
  }

  void Expect(const std::vector<std::string>& patterns, bool (nlohmann::json::*is_right)() const,
              absl::string_view expected) {
    for (const std::string& pattern : patterns) {
      Each(pattern, [&](const std::string& path, const nlohmann::json& value) {
        if (!(value.*is_right)()) faults_.Add(path, absl::StrCat("expected ", expected));
      });
    }
  }

  void AllowOnly(absl::string_view pattern, const std::vector<std::string>& keys) {
    Each(pattern, [&](const std::string& path, const nlohmann::json&) {
      const std::string key = path.substr(pattern.size() - 1);
      if (std::ranges::count(keys, key) > 0) return;
      faults_.Add(path, absl::StrCat("expected only ", keys[0], " and ", keys[1], " here",
                                     DidYouMean(key, keys)));
    });
  }

  void Refuse(absl::string_view parent, const std::vector<std::string>& keys, const char* why) {
    for (const std::string& key : keys) {
      Each(absl::StrCat(parent, ".", key),
           [&](const std::string& path, const nlohmann::json&) { faults_.Add(path, why); });
    }
  }

  // Refuses any other value than the one that every Pod has.
  void RefuseAllBut(absl::string_view pattern, absl::string_view ours) {
    Each(pattern, [&](const std::string& path, const nlohmann::json& value) {
      if (JsonText(value) != ours) faults_.Add(path, kIsOurs);
    });
  }

  void RefuseTrue(absl::string_view parent, const std::vector<std::string>& keys) {
    for (const std::string& key : keys) {
      Each(absl::StrCat(parent, ".", key),
           [&](const std::string& path, const nlohmann::json& value) {
             if (value != false) faults_.Add(path, kGivesTooMuch);
           });
    }
  }

  void CheckLabel(const std::string& parent, const std::string& key, const std::string& value) {
    const std::string path = absl::StrCat(parent, ".", key);
    const bool is_annotation = parent == "metadata.annotations";
    if (key.starts_with("buildml.dev/") && parent != "spec.nodeSelector") {
      faults_.Add(path, kIsOurs);
    } else if (!IsLabelKey(is_annotation ? absl::AsciiStrToLower(key) : key)) {
      faults_.Add(path, "Kubernetes allows no such key");
    } else if (!is_annotation && !IsLabelValue(value)) {
      faults_.Add(path, "Kubernetes allows no such value in a label");
    }
  }

  void CheckResources(const std::string& parent, const nlohmann::json& list,
                      const std::string& container) {
    for (const auto& [resource, text] : ReadLabelMap(list)) {
      const std::string path = absl::StrCat(parent, ".", resource);
      const bool is_size =
          resource == kCpuResource || resource == kMemoryResource || resource == kDiskResource;
      if (!KindOfResource(resource).empty() ||
          (is_size && container == pod_contract::kJobContainer)) {
        faults_.Add(path, "each job's runs_on decides this; remove it");
      } else if (!ParseQuantity(text)) {
        faults_.Add(path, "expected one of Kubernetes' quantities, such as 500m or 2Gi");
      }
    }
  }

  const nlohmann::json& document_;
  TemplateFaults& faults_;
};

// The `metadata` and `spec` of a whole Pod or PodTemplate, without what makes it one object of a
// cluster. Any other document stays as it is.
nlohmann::json TemplateOfObject(nlohmann::json document, TemplateFaults& faults) {
  if (!document.contains("kind")) return document;
  if (const std::string kind = TextMember(document, "kind"); kind == "PodTemplate") {
    if (!document.contains("template")) faults.Add("kind", "a PodTemplate needs \"template\"");
    faults.Enter("template");
    document = nlohmann::json(MemberOf(document, "template"));
  } else if (kind == "Pod") {
    for (const char* key : {"apiVersion", "kind", "status"}) document.erase(key);
  } else {
    faults.Add("kind", "expected Pod or PodTemplate");
  }
  if (!MemberOf(document, "metadata").is_object()) return document;
  for (const char* key : {"creationTimestamp", "generateName", "generation", "managedFields",
                          "name", "namespace", "ownerReferences", "resourceVersion", "uid"}) {
    document["metadata"].erase(key);
  }
  return document;
}

std::shared_ptr<const nlohmann::json> WithBothParts(nlohmann::json document) {
  for (const char* part : {"metadata", "spec"}) document.emplace(part, nlohmann::json::object());
  return std::make_shared<const nlohmann::json>(std::move(document));
}

}  // namespace

bool ReachesPastJob(absl::string_view capability) {
  const std::string upper = absl::AsciiStrToUpper(capability);
  constexpr auto kNames =
      std::to_array<absl::string_view>({"ALL", "BPF", "DAC_READ_SEARCH", "NET_ADMIN", "NET_RAW",
                                        "SYS_ADMIN", "SYS_BOOT", "SYS_MODULE", "SYS_RAWIO"});
  return std::ranges::count(kNames, absl::StripPrefix(upper, "CAP_")) > 0;
}

PodTemplate::PodTemplate() : document_(WithBothParts(nlohmann::json::object())) {}

absl::StatusOr<PodTemplate> PodTemplate::Parse(absl::string_view text, const std::string& file) {
  TemplateFaults faults(file);
  nlohmann::json document = TemplateOfObject(ReadTemplateYaml(text, faults), faults);
  RETURN_IF_ERROR(faults.status());
  TemplateChecker checker(document, faults);
  checker.CheckTypes();
  RETURN_IF_ERROR(faults.status());
  checker.CheckMetadata();
  checker.CheckSpec();
  checker.CheckContainers();
  checker.CheckUsers();
  RETURN_IF_ERROR(faults.status());
  PodTemplate parsed;
  parsed.document_ = WithBothParts(std::move(document));
  return parsed;
}

const nlohmann::json& PodTemplate::metadata() const { return document_->at("metadata"); }
const nlohmann::json& PodTemplate::spec() const { return document_->at("spec"); }

const nlohmann::json& PodTemplate::container(absl::string_view name) const {
  return NamedItem(MemberOf(spec(), "containers"), name);
}

const nlohmann::json& PodTemplate::volume(absl::string_view name) const {
  return NamedItem(MemberOf(spec(), "volumes"), name);
}

}  // namespace buildml::agent
