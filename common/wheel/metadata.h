// A wheel's METADATA and WHEEL files, which are written like the head of a mail. No I/O.

#ifndef COMMON_WHEEL_METADATA_H_
#define COMMON_WHEEL_METADATA_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::wheel {

struct Metadata {
  static absl::StatusOr<Metadata> Parse(std::string text);

  // The values of a field, in order. Case does not matter in `name`.
  std::vector<std::string> All(absl::string_view name) const;
  // The field's first value; empty if there is no such field.
  std::string Get(absl::string_view name) const;

  // The file, byte for byte.
  std::string text;
  // Names as written, with their values. A value keeps its line feeds and its trailing spaces.
  std::vector<std::pair<std::string, std::string>> fields;
  // The description, which follows the first empty line.
  std::string body;
  // A line that pip and uv read differently, because it is no field or holds a carriage return.
  std::optional<std::string> stray_line;
};

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_METADATA_H_
