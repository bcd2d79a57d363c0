// Lists in Kubernetes' objects.

#ifndef AGENT_CLUSTER_MANIFEST_JSON_ITEMS_H_
#define AGENT_CLUSTER_MANIFEST_JSON_ITEMS_H_

#include "absl/strings/string_view.h"
#include "common/base/json_members.h"

namespace buildml::agent {

// The items of `list`. None if it is no array.
inline const nlohmann::json::array_t& JsonItems(const nlohmann::json& list) {
  static const nlohmann::json::array_t kNone;
  return list.is_array() ? list.get_ref<const nlohmann::json::array_t&>() : kNone;
}

// The item of `list` that has this `name`, or null in JSON.
inline const nlohmann::json& NamedItem(const nlohmann::json& list, absl::string_view name) {
  static const nlohmann::json kNull;
  for (const nlohmann::json& item : JsonItems(list)) {
    if (TextMember(item, "name") == name) return item;
  }
  return kNull;
}

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_MANIFEST_JSON_ITEMS_H_
