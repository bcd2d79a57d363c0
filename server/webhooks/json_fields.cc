#include "server/webhooks/json_fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

constexpr int kDeepestJson = 64;
constexpr size_t kLongestJsonText = 1024;
constexpr size_t kLongestJsonList = 100;

// Nothing if it is not Unicode text.
std::optional<std::string> Unquote(absl::string_view quoted) {
  const auto text = nlohmann::json::parse(quoted.begin(), quoted.end(), nullptr,
                                          /*allow_exceptions=*/false);
  if (!text.is_string()) return std::nullopt;
  return text.get<std::string>();
}

// Steps through a document and copies only what is wanted. A push may list megabytes of commits
// while its sender waits, and a general parser would decode every string among them.
class FieldScanner {
 public:
  FieldScanner(absl::string_view json, JsonFields::Values& values)
      : size_(json.size()), rest_(absl::StripPrefix(json, "\xEF\xBB\xBF")), values_(values) {}

  absl::Status Scan() {
    SkipSpace();
    const bool is_object = absl::StartsWith(rest_, "{");
    if (Value(std::string(), 0) && rest_.empty()) {
      return is_object ? absl::OkStatus() : Fault("is not a JSON object");
    }
    if (too_deep_) return Fault(absl::StrCat("is nested more than ", kDeepestJson, " deep"));
    return Fault(absl::StrCat("is not JSON; the fault is at byte ", size_ - rest_.size() + 1));
  }

 private:
  // A value's path. Nothing if no wanted path starts with it.
  using Place = std::optional<std::string>;

  static absl::Status Fault(absl::string_view what) {
    return absl::InvalidArgumentError(absl::StrCat("the payload ", what));
  }

  Place Below(const Place& place, absl::string_view step) const {
    if (!place) return std::nullopt;
    std::string path = absl::StrCat(*place, step);
    const auto next = values_.lower_bound(path);
    if (next == values_.end() || !next->first.starts_with(path)) return std::nullopt;
    return path;
  }

  // Null unless there is a list for the place, with room left.
  std::vector<std::string>* ListFor(const Place& place) const {
    const auto found = place ? values_.find(*place) : values_.end();
    const bool takes = found != values_.end() && found->second.size() < kLongestJsonList;
    return takes ? &found->second : nullptr;
  }

  void Keep(const Place& place, absl::string_view text) {
    if (auto* const list = ListFor(place)) {
      list->push_back(Printable(text.substr(0, kLongestJsonText)));
    }
  }

  // Returns whether there was any to skip.
  template <typename Predicate>
  bool SkipWhile(Predicate skips) {
    const auto count = std::find_if_not(rest_.begin(), rest_.end(), skips) - rest_.begin();
    rest_.remove_prefix(count);
    return count > 0;
  }

  void SkipSpace() {
    SkipWhile([](char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; });
  }

  bool Take(char c) {
    if (rest_.empty() || rest_.front() != c) return false;
    rest_.remove_prefix(1);
    return true;
  }

  // What has been taken since `rest_` was `start`.
  absl::string_view Since(absl::string_view start) const {
    return start.substr(0, start.size() - rest_.size());
  }

  // Each of the rest takes what it is named for, or stops at a fault and returns false.

  // With the space around it. `depth` counts the containers that it is in.
  bool Value(const Place& place, int depth) {
    SkipSpace();
    bool taken = false;
    if (Take('{')) {
      const Place inside = Below(place, depth == 0 ? "" : ".");
      taken = Items('}', depth, [&] { return Member(inside, depth + 1); });
    } else if (Take('[')) {
      const Place inside = Below(place, "[]");
      taken = Items(']', depth, [&] { return Value(inside, depth + 1); });
    } else {
      taken = !rest_.empty() && (rest_.front() == '"' ? Text(place) : Literal(place));
    }
    if (taken) SkipSpace();
    return taken;
  }

  template <typename Item>
  bool Items(char closing, int depth, Item item) {
    too_deep_ = depth == kDeepestJson;
    if (too_deep_) return false;
    SkipSpace();
    if (Take(closing)) return true;
    while (item()) {
      if (!Take(',')) return Take(closing);
    }
    return false;
  }

  bool Member(const Place& object, int depth) {
    SkipSpace();
    const absl::string_view start = rest_;
    if (!Quoted()) return false;
    Place place;
    if (object) {
      const std::optional<std::string> name = Unquote(Since(start));
      if (!name) return false;
      // A name cannot pass for a path.
      if (name->find_first_of(".[") == std::string::npos) place = Below(object, *name);
    }
    SkipSpace();
    return Take(':') && Value(place, depth);
  }

  bool Text(const Place& place) {
    const absl::string_view start = rest_;
    if (!Quoted()) return false;
    if (ListFor(place) == nullptr) return true;
    const std::optional<std::string> text = Unquote(Since(start));
    if (text) Keep(place, *text);
    return text.has_value();
  }

  bool Quoted() {
    if (!Take('"')) return false;
    do {
      SkipWhile([](unsigned char c) { return c >= ' ' && c != '"' && c != '\\'; });
      if (Take('"')) return true;
    } while (Take('\\') && Escape());
    return false;
  }

  bool Escape() {
    if (!Take('u'))
      return std::ranges::any_of(absl::string_view(R"(n"\/bfrt)"),
                                 [this](char c) { return Take(c); });
    const absl::string_view digits = rest_.substr(0, 4);
    if (digits.size() < 4 || !std::ranges::all_of(digits, absl::ascii_isxdigit)) return false;
    rest_.remove_prefix(digits.size());
    return true;
  }

  // A word or a number.
  bool Literal(const Place& place) {
    const absl::string_view start = rest_;
    if (absl::ConsumePrefix(&rest_, "null")) return true;
    if (!absl::ConsumePrefix(&rest_, "true") && !absl::ConsumePrefix(&rest_, "false")) {
      Take('-');
      if (!Take('0') && !Digits()) return false;
      const size_t after_integer = rest_.size();
      if (Take('.') && !Digits()) return false;
      if (Take('e') || Take('E')) {
        if (!Take('+')) Take('-');
        if (!Digits()) return false;
      }
      if (rest_.size() != after_integer) return true;
    }
    Keep(place, Since(start));
    return true;
  }

  bool Digits() {
    return SkipWhile([](char c) { return c >= '0' && c <= '9'; });
  }

  const size_t size_;
  absl::string_view rest_;
  JsonFields::Values& values_;
  bool too_deep_ = false;
};

}  // namespace

absl::StatusOr<JsonFields> JsonFields::Read(absl::string_view json,
                                            std::initializer_list<const char*> paths) {
  JsonFields fields;
  for (const char* path : paths) fields.values_.try_emplace(path);
  RETURN_IF_ERROR(FieldScanner(json, fields.values_).Scan());
  return fields;
}

}  // namespace buildml::server
