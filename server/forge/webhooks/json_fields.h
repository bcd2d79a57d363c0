// A few values out of a JSON document that may be very large.

#ifndef SERVER_FORGE_WEBHOOKS_JSON_FIELDS_H_
#define SERVER_FORGE_WEBHOOKS_JSON_FIELDS_H_

#include <initializer_list>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace buildml::server {

// Strings, integers and booleans as printable text, by path: "a.b" is a member of a member, and
// "a[].b" that member of each element. Long texts and lists are cut. A value of any other type
// counts as absent.
class JsonFields {
 public:
  using Values = std::map<std::string, std::vector<std::string>>;

  // Checks the syntax of the whole document, which must be an object, but decodes and keeps only
  // `paths`. kInvalidArgument says what is wrong.
  static absl::StatusOr<JsonFields> Read(absl::string_view json,
                                         std::initializer_list<const char*> paths);

  // `path` is one of those that were read.
  const std::vector<std::string>& All(const std::string& path) const { return values_.at(path); }
  // Empty if it is absent.
  std::string Text(const std::string& path) const {
    return All(path).empty() ? "" : All(path).front();
  }

 private:
  Values values_;
};

}  // namespace buildml::server

#endif  // SERVER_FORGE_WEBHOOKS_JSON_FIELDS_H_
