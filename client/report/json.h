// JSON, with the API's messages in the shape that docs/cli.md promises.

#ifndef CLIENT_REPORT_JSON_H_
#define CLIENT_REPORT_JSON_H_

#include <google/protobuf/message.h>

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace buildml::client {

// An immutable value; cheap to copy.
class Json {
 public:
  // An empty object.
  Json();
  explicit Json(const google::protobuf::Message& message);
  explicit Json(const std::string& text);
  explicit Json(const char* text) = delete;  // A literal would otherwise pick the bool overload.
  explicit Json(bool value);
  explicit Json(int64_t number);
  explicit Json(const std::vector<Json>& items);

  template <typename Items>
  static Json Array(const Items& items) {
    return Json(std::vector<Json>(items.begin(), items.end()));
  }

  // Parses `text`. Text that is not JSON gives a value with no members.
  static Json Parse(const std::string& text);

  // A copy of this object with one more member.
  Json With(const std::string& name, const Json& value) const;
  // The member's text. Empty if there is no such member or it is not a string.
  std::string Text(const std::string& name) const;

  // The value as text: Document indents it, and Line keeps it on one line. Both escape control and
  // non-ASCII characters, and end in a line feed.
  std::string Document() const;
  std::string Line() const;

 private:
  static Json Wrap(nlohmann::ordered_json value);

  std::shared_ptr<const nlohmann::ordered_json> value_;
};

}  // namespace buildml::client

#endif  // CLIENT_REPORT_JSON_H_
