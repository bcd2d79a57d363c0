// Kubernetes' rules for which nodes a Pod may go to: selectors, taints and tolerations.

#ifndef AGENT_CLUSTER_MANIFEST_SELECTORS_H_
#define AGENT_CLUSTER_MANIFEST_SELECTORS_H_

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace buildml::agent {

inline constexpr char kArchLabel[] = "kubernetes.io/arch";
inline constexpr char kOsLabel[] = "kubernetes.io/os";
inline constexpr char kNodeNameField[] = "metadata.name";
inline constexpr char kRequiredAffinity[] = "requiredDuringSchedulingIgnoredDuringExecution";
inline constexpr char kPreferredAffinity[] = "preferredDuringSchedulingIgnoredDuringExecution";

using LabelMap = std::map<std::string, std::string>;

// Reads an object of strings.
LabelMap ReadLabelMap(const nlohmann::json& object);
// Empty if `labels` lacks the key.
std::string LabelOf(const LabelMap& labels, const std::string& key);

bool IsLabelKey(absl::string_view text);
bool IsLabelValue(absl::string_view text);

// One of the `matchExpressions` of a node selector, or of a quota's scope selector.
struct LabelRequirement {
  bool operator==(const LabelRequirement&) const = default;
  bool IsMetBy(const LabelMap& labels) const;

  std::string key;
  // "In", "NotIn", "Exists", "DoesNotExist", "Gt" or "Lt".
  std::string operation;
  std::vector<std::string> values;
};

// Reads `matchExpressions`, whose keys are under `key_field`.
std::vector<LabelRequirement> ReadLabelRequirements(const nlohmann::json& list,
                                                    const char* key_field = "key");

// Whether `labels` has every label of `selector`.
bool HasAllLabels(const LabelMap& labels, const LabelMap& selector);

// Whether a node passes the `nodeSelector` and the required node affinity of a Pod's spec.
bool SelectsNode(const nlohmann::json& pod_spec, const std::string& name, const LabelMap& labels);

struct Taint {
  bool operator==(const Taint&) const = default;
  // As kubectl writes it: "KEY=VALUE:EFFECT".
  std::string ToString() const;

  std::string key;
  std::string value;
  std::string effect;
};

// GKE gives it to Arm nodes, against Pods that name no architecture. Every Pod for Arm tolerates
// it.
inline Taint ArmTaint() { return {kArchLabel, "arm64", "NoSchedule"}; }

// Whether a Pod of this spec may go to a node with the taint, and stay there.
bool Tolerates(const nlohmann::json& pod_spec, const Taint& taint);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_SELECTORS_H_
