#include "agent/cluster/manifest/template_yaml.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/odd_characters.h"
#include "common/base/text.h"
#include "common/config/config_file.h"

namespace buildml::agent {
namespace {

// Aliases count each time that they are used.
constexpr int kMostTemplateValues = 20'000;
constexpr size_t kMostTemplateBytes = 512 << 10;
constexpr int kDeepestTemplate = 32;

// The keys under which a Pod has nothing but text.
constexpr auto kTextKeys = std::to_array<absl::string_view>(
    {"annotations", "args", "command", "key", "labels", "limits", "matchLabels", "name",
     "nodeSelector", "requests", "value", "values", "volumeAttributes"});

// A whole number. As in YAML 1.1, one that starts with 0 is octal, which is how modes are written.
std::optional<int64_t> ParseYamlInteger(absl::string_view text) {
  const int64_t sign = absl::ConsumePrefix(&text, "-") ? -1 : 1;
  const int64_t base = absl::ConsumePrefix(&text, "0o") || text.substr(0, 1) == "0" ? 8 : 10;
  constexpr size_t kMostDigits = 18;
  if (text.empty() || text.size() > kMostDigits) return std::nullopt;
  int64_t number = 0;
  for (const char digit : text) {
    if (digit < '0' || digit >= '0' + base) return std::nullopt;
    number = number * base + (digit - '0');
  }
  return sign * number;
}

// The first line of each document that is not empty. YAML::LoadAll would tell, but never returns
// from a stray comma.
std::vector<int> DocumentStarts(absl::string_view text) {
  std::vector<int> starts;
  bool is_between = true;
  int number = 0;
  for (absl::string_view line : absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), '\n')) {
    is_between |= absl::ConsumePrefix(&line, "---") || absl::ConsumePrefix(&line, "...");
    line = absl::StripAsciiWhitespace(line);
    if (!line.empty() && line.front() != '#' && std::exchange(is_between, false)) {
      starts.push_back(number);
    }
    ++number;
  }
  return starts;
}

class TemplateConverter {
 public:
  explicit TemplateConverter(TemplateFaults& faults) : faults_(faults) {}

  nlohmann::json Convert(const YAML::Node& node, const std::string& path, int depth, bool is_text) {
    if (is_too_large_) return nullptr;
    bytes_ += path.size() + node.Scalar().size();
    if (++values_ > kMostTemplateValues || bytes_ > kMostTemplateBytes ||
        depth > kDeepestTemplate) {
      is_too_large_ = true;
      faults_.Add("", "the template is too large or too deep, with its aliases expanded");
      return nullptr;
    }
    if (node.IsMap()) return ConvertMap(node, path, depth, is_text);
    if (node.IsScalar()) return ConvertScalar(node, path, is_text);
    if (!node.IsSequence()) return nullptr;
    nlohmann::json list = nlohmann::json::array();
    for (const YAML::Node& item : node) {
      const std::string item_path = absl::StrCat(path, "[", list.size(), "]");
      faults_.Place(item_path, item.Mark().line, item.Mark().column);
      list.push_back(Convert(item, item_path, depth + 1, is_text));
      if (is_too_large_) break;
    }
    return list;
  }

 private:
  nlohmann::json ConvertMap(const YAML::Node& node, const std::string& path, int depth,
                            bool is_text) {
    nlohmann::json map = nlohmann::json::object();
    std::set<std::string> seen;
    for (const auto& entry : node) {
      const std::string key = entry.first.Scalar();
      const std::string key_path = absl::StrCat(path, path.empty() ? "" : ".", key);
      faults_.Place(key_path, entry.first.Mark().line, entry.first.Mark().column);
      if (key == "<<") faults_.Add(key_path, "merge keys do not work here; write the keys out");
      if (!seen.insert(key).second) faults_.Add(key_path, "duplicate key");
      CheckText(entry.first, key_path, /*is_key=*/true);
      nlohmann::json value = Convert(entry.second, key_path, depth + 1,
                                     is_text || std::ranges::count(kTextKeys, key) > 0);
      if (is_too_large_) break;
      if (!value.is_null()) map[key] = std::move(value);
    }
    return map;
  }

  nlohmann::json ConvertScalar(const YAML::Node& node, const std::string& path, bool is_text) {
    CheckText(node, path, /*is_key=*/false);
    if (is_text || node.Tag() != "?") return node.Scalar();
    if (bool truth = false; YAML::convert<bool>::decode(node, truth)) return truth;
    if (const std::optional<int64_t> number = ParseYamlInteger(node.Scalar())) return *number;
    return node.Scalar();
  }

  void CheckText(const YAML::Node& scalar, const std::string& path, bool is_key) {
    if (!IsUtf8(scalar.Scalar())) return faults_.Add(path, "expected UTF-8 text");
    if (scalar.Tag() != "?") return;
    const std::string why = WhyUnquotedIsOdd(scalar.Scalar(), is_key);
    if (!why.empty()) faults_.Add(path, why);
  }

  TemplateFaults& faults_;
  int values_ = 0;
  size_t bytes_ = 0;
  bool is_too_large_ = false;
};

}  // namespace

void TemplateFaults::Add(const std::string& path, absl::string_view message) {
  const std::string whole = absl::StrCat(top_, top_.empty() || path.empty() ? "" : ".", path);
  const auto [line, column] = places_[whole];
  lines_.push_back(absl::StrCat(file_, ":", std::max(line, 0) + 1, ":", std::max(column, 0) + 1,
                                ": ", Shorten(whole), whole.empty() ? "" : ": ",
                                Printable(message)));
}

absl::Status TemplateFaults::status() const {
  if (lines_.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrJoin(lines_, "\n"));
}

nlohmann::json ReadTemplateYaml(absl::string_view text, TemplateFaults& faults) {
  try {
    const std::vector<int> starts = DocumentStarts(text);
    if (starts.empty()) return nlohmann::json::object();
    faults.Place("", starts.back(), 0);
    if (starts.size() > 1) faults.Add("", "a template is one YAML document");
    return TemplateConverter(faults).Convert(YAML::Load(std::string(text)), "", 0, false);
  } catch (const YAML::Exception& error) {
    faults.Place("", error.mark.line, error.mark.column);
    faults.Add("", absl::StrCat("not valid YAML: ", error.msg, InvisibleCause(text)));
    return nullptr;
  }
}

}  // namespace buildml::agent
