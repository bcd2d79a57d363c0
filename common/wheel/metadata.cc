#include "common/wheel/metadata.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace buildml::wheel {
namespace {

constexpr size_t kMostFields = 50'000;

}  // namespace

absl::StatusOr<Metadata> Metadata::Parse(std::string text) {
  Metadata metadata{.text = std::move(text)};
  absl::string_view rest = metadata.text;
  while (!rest.empty()) {
    const size_t length = std::min(rest.find('\n'), rest.size() - 1) + 1;
    const absl::string_view line =
        absl::StripSuffix(absl::StripSuffix(rest.substr(0, length), "\n"), "\r");
    if (line.empty()) {
      rest.remove_prefix(length);
      break;
    }
    if (absl::StrContains(line, '\r')) metadata.stray_line = std::string(line);
    if (absl::ascii_isblank(line[0]) && !metadata.fields.empty()) {
      absl::StrAppend(&metadata.fields.back().second, "\n", line);
    } else {
      const absl::string_view name = line.substr(0, line.find(':'));
      // As for Python's reader, a line that is no field starts the body.
      if (name == line || name.empty() ||
          !std::all_of(name.begin(), name.end(), absl::ascii_isgraph)) {
        metadata.stray_line = std::string(line);
        break;
      }
      if (metadata.fields.size() == kMostFields) {
        return absl::InvalidArgumentError(absl::StrCat("it has over ", kMostFields, " fields"));
      }
      const size_t value = std::min(line.find_first_not_of(" \t", name.size() + 1), line.size());
      metadata.fields.emplace_back(name, line.substr(value));
    }
    rest.remove_prefix(length);
  }
  metadata.body = std::string(rest);
  return metadata;
}

std::vector<std::string> Metadata::All(absl::string_view name) const {
  std::vector<std::string> values;
  for (const auto& [field, value] : fields) {
    if (absl::EqualsIgnoreCase(field, name)) values.push_back(value);
  }
  return values;
}

std::string Metadata::Get(absl::string_view name) const {
  for (const auto& [field, value] : fields) {
    if (absl::EqualsIgnoreCase(field, name)) return value;
  }
  return "";
}

}  // namespace buildml::wheel
