#include "agent/cluster/manifest/selectors.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/cluster/manifest/json_items.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

bool IsLabelWord(absl::string_view text, absl::string_view marks) {
  constexpr size_t kLongest = 63;
  return !text.empty() && text.size() <= kLongest && IsMadeOf(text, marks) &&
         absl::ascii_isalnum(text.front()) && absl::ascii_isalnum(text.back());
}

bool MeetsAll(const std::vector<LabelRequirement>& requirements, const LabelMap& labels) {
  return std::ranges::all_of(requirements, [&](const auto& one) { return one.IsMetBy(labels); });
}

}  // namespace

LabelMap ReadLabelMap(const nlohmann::json& object) {
  LabelMap labels;
  if (!object.is_object()) return labels;
  for (const auto& [key, value] : object.items()) labels[key] = JsonText(value);
  return labels;
}

std::string LabelOf(const LabelMap& labels, const std::string& key) {
  const auto found = labels.find(key);
  return found == labels.end() ? "" : found->second;
}

bool IsLabelKey(absl::string_view text) {
  constexpr size_t kLongestPrefix = 253;
  if (const size_t slash = text.find('/'); slash != absl::string_view::npos) {
    const absl::string_view prefix = text.substr(0, slash);
    if (slash > kLongestPrefix || absl::AsciiStrToLower(prefix) != prefix) return false;
    for (const absl::string_view part : absl::StrSplit(prefix, '.')) {
      if (!IsLabelWord(part, "-")) return false;
    }
    text.remove_prefix(slash + 1);
  }
  return IsLabelWord(text, "-_.");
}

bool IsLabelValue(absl::string_view text) { return text.empty() || IsLabelWord(text, "-_."); }

bool LabelRequirement::IsMetBy(const LabelMap& labels) const {
  const auto found = labels.find(key);
  const bool exists = found != labels.end();
  if (operation == "Exists") return exists;
  if (operation == "DoesNotExist") return !exists;
  const bool is_listed = exists && std::ranges::count(values, found->second) > 0;
  if (operation == "In") return is_listed;
  if (operation == "NotIn") return !is_listed;
  int64_t number = 0;
  int64_t bound = 0;
  if (!exists || values.size() != 1 || !absl::SimpleAtoi(found->second, &number) ||
      !absl::SimpleAtoi(values.front(), &bound)) {
    return false;
  }
  return (operation == "Gt" && number > bound) || (operation == "Lt" && number < bound);
}

std::vector<LabelRequirement> ReadLabelRequirements(const nlohmann::json& list,
                                                    const char* key_field) {
  std::vector<LabelRequirement> requirements;
  for (const nlohmann::json& item : JsonItems(list)) {
    LabelRequirement& requirement = requirements.emplace_back();
    requirement.key = TextMember(item, key_field);
    requirement.operation = TextMember(item, "operator");
    for (const nlohmann::json& value : JsonItems(MemberOf(item, "values"))) {
      requirement.values.push_back(JsonText(value));
    }
  }
  return requirements;
}

bool HasAllLabels(const LabelMap& labels, const LabelMap& selector) {
  return std::ranges::includes(labels, selector);
}

bool SelectsNode(const nlohmann::json& pod_spec, const std::string& name, const LabelMap& labels) {
  if (!HasAllLabels(labels, ReadLabelMap(MemberOf(pod_spec, "nodeSelector")))) return false;
  const nlohmann::json& affinity = MemberOf(MemberOf(pod_spec, "affinity"), "nodeAffinity");
  const nlohmann::json& required = MemberOf(affinity, kRequiredAffinity);
  if (required.is_null()) return true;
  const auto matches = [&](const nlohmann::json& term) {
    const auto expressions = ReadLabelRequirements(MemberOf(term, "matchExpressions"));
    const auto fields = ReadLabelRequirements(MemberOf(term, "matchFields"));
    // An empty term matches no node.
    return (!expressions.empty() || !fields.empty()) && MeetsAll(expressions, labels) &&
           MeetsAll(fields, {{kNodeNameField, name}});
  };
  return std::ranges::any_of(JsonItems(MemberOf(required, "nodeSelectorTerms")), matches);
}

std::string Taint::ToString() const {
  return absl::StrCat(key, value.empty() ? "" : "=", value, ":", effect);
}

bool Tolerates(const nlohmann::json& pod_spec, const Taint& taint) {
  const auto matches = [&taint](const nlohmann::json& toleration) {
    const std::string key = TextMember(toleration, "key");
    const std::string effect = TextMember(toleration, "effect");
    if (!key.empty() && key != taint.key) return false;
    if (!effect.empty() && effect != taint.effect) return false;
    if (taint.effect == "NoExecute" && toleration.contains("tolerationSeconds")) return false;
    return TextMember(toleration, "operator") == "Exists" ||
           TextMember(toleration, "value") == taint.value;
  };
  return std::ranges::any_of(JsonItems(MemberOf(pod_spec, "tolerations")), matches);
}

}  // namespace buildml::agent
