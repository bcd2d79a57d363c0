#include "common/registry/attributes.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace buildml::registry {

std::vector<std::string> SplitFields(absl::string_view line) {
  std::vector<std::string> fields(1);
  bool quoted = false;
  while (!line.empty()) {
    if (quoted && absl::ConsumePrefix(&line, "\"\"")) {
      fields.back().push_back('"');
    } else if (absl::ConsumePrefix(&line, "\"")) {
      quoted = !quoted;
    } else if (!quoted && absl::ConsumePrefix(&line, ",")) {
      fields.emplace_back();
    } else {
      fields.back().push_back(line.front());
      line.remove_prefix(1);
    }
  }
  return fields;
}

Attributes ParseAttributes(absl::string_view line) {
  Attributes attributes;
  for (const std::string& field : SplitFields(line)) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(field, absl::MaxSplits('=', 1));
    attributes[absl::AsciiStrToLower(absl::StripAsciiWhitespace(pair.first))] = pair.second;
  }
  return attributes;
}

std::string FormatAttributes(const Attributes& attributes) {
  std::vector<std::string> fields;
  for (const auto& [key, value] : attributes) {
    std::string field = absl::StrCat(key, "=", value);
    if (field.find_first_of(",\"\r\n") != std::string::npos) {
      field = absl::StrCat("\"", absl::StrReplaceAll(field, {{"\"", "\"\""}}), "\"");
    }
    fields.insert(key == "id" || key == "type" ? fields.begin() : fields.end(), std::move(field));
  }
  return absl::StrJoin(fields, ",");
}

}  // namespace buildml::registry
