// Reading JSON from elsewhere, in which any member may be missing or of the wrong type.

#ifndef COMMON_BASE_JSON_MEMBERS_H_
#define COMMON_BASE_JSON_MEMBERS_H_

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

namespace buildml {

// Null if `object` is no object, or lacks the member.
inline const nlohmann::json& MemberOf(const nlohmann::json& object, const char* name) {
  static const nlohmann::json kNull;
  const auto found = object.find(name);
  return found == object.end() ? kNull : *found;
}

// Empty if `value` is no string.
inline std::string JsonText(const nlohmann::json& value) {
  return value.is_string() ? value.get<std::string>() : "";
}

inline std::string TextMember(const nlohmann::json& object, const char* name) {
  return JsonText(MemberOf(object, name));
}

// Zero if the member is no integer.
inline int64_t IntegerMember(const nlohmann::json& object, const char* name) {
  const nlohmann::json& value = MemberOf(object, name);
  return value.is_number_integer() ? value.get<int64_t>() : 0;
}

}  // namespace buildml

#endif  // COMMON_BASE_JSON_MEMBERS_H_
