#include "server/forge/webhooks/json_fields.h"

#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/src.hpp>  // Compiles the library, so no other file may include it.
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

constexpr size_t kDeepestJson = 64;
constexpr size_t kLongestJsonText = 1024;
constexpr size_t kLongestJsonList = 100;

// Takes the parser's events, and copies only what is wanted: a push may list megabytes of commits
// while its sender waits. Boost.JSON names the public members.
class FieldCollector {
 public:
  using Error = boost::system::error_code;
  using Piece = boost::json::string_view;

  static constexpr size_t max_array_size = std::numeric_limits<size_t>::max();
  static constexpr size_t max_object_size = max_array_size;
  static constexpr size_t max_key_size = max_array_size;
  static constexpr size_t max_string_size = max_array_size;

  explicit FieldCollector(JsonFields::Values& values) : values_(values) {}

  bool on_object_begin(Error&) { return Enter(open_.empty() ? "" : "."); }
  bool on_array_begin(Error&) { return Enter("[]"); }
  bool on_object_end(size_t, Error&) { return Leave(); }
  bool on_array_end(size_t, Error&) { return Leave(); }

  bool on_key_part(Piece piece, size_t, Error&) {
    if (open_.back().inside) text_.append(piece.data(), piece.size());
    return true;
  }

  bool on_key(Piece piece, size_t size, Error& error) {
    if (!open_.back().inside) return true;
    on_key_part(piece, size, error);
    // A key that holds "." or "[" is ignored, so that it cannot pass for a nested path.
    const bool is_name = text_.find_first_of(".[") == std::string::npos;
    place_ = is_name ? Below(open_.back().inside, text_) : std::nullopt;
    text_.clear();
    return true;
  }

  bool on_string_part(Piece piece, size_t, Error&) {
    if (List() != nullptr) text_.append(piece.data(), piece.size());
    return true;
  }

  bool on_string(Piece piece, size_t size, Error& error) {
    if (List() == nullptr) return true;
    on_string_part(piece, size, error);
    if (IsUtf8(text_)) return Keep(std::exchange(text_, {}));
    error = boost::json::error::syntax;
    return false;
  }

  bool on_int64(int64_t value, Piece, Error&) { return !place_ || Keep(absl::StrCat(value)); }
  bool on_uint64(uint64_t value, Piece, Error&) { return !place_ || Keep(absl::StrCat(value)); }
  bool on_bool(bool value, Error&) { return Keep(value ? "true" : "false"); }

  static bool on_document_begin(Error&) { return true; }
  static bool on_document_end(Error&) { return true; }
  static bool on_number_part(Piece, Error&) { return true; }
  static bool on_double(double, Piece, Error&) { return true; }
  static bool on_null(Error&) { return true; }
  static bool on_comment_part(Piece, Error&) { return true; }
  static bool on_comment(Piece, Error&) { return true; }

 private:
  // A value's path. Nothing if no wanted path starts with it.
  using Place = std::optional<std::string>;

  struct Container {
    Place own;
    Place inside;  // What the paths of its values start with.
  };

  Place Below(const Place& place, absl::string_view step) const {
    if (!place) return std::nullopt;
    std::string path = absl::StrCat(*place, step);
    const auto next = values_.lower_bound(path);
    if (next == values_.end() || !next->first.starts_with(path)) return std::nullopt;
    return path;
  }

  bool Enter(absl::string_view step) {
    Place own = std::exchange(place_, Below(place_, step));
    open_.push_back({std::move(own), place_});
    return true;
  }

  bool Leave() {
    place_ = std::move(open_.back().own);
    open_.pop_back();
    return true;
  }

  // Null unless there is a list for the next value, with room left.
  std::vector<std::string>* List() const {
    if (!place_) return nullptr;
    const auto found = values_.find(*place_);
    const bool takes = found != values_.end() && found->second.size() < kLongestJsonList;
    return takes ? &found->second : nullptr;
  }

  bool Keep(absl::string_view text) {
    if (auto* const list = List()) list->push_back(Printable(text.substr(0, kLongestJsonText)));
    return true;
  }

  JsonFields::Values& values_;
  std::vector<Container> open_;
  Place place_ = std::string();  // Of the next value.
  std::string text_;             // The pieces so far of a wanted key or string.
};

// Whether `text` starts with "\uD", one of the digits in `third`, and two more.
bool StartsWithSurrogate(absl::string_view text, absl::string_view third) {
  return text.size() >= 6 && text[0] == '\\' && text[1] == 'u' &&
         absl::ascii_tolower(text[2]) == 'd' &&
         absl::StrContains(third, absl::ascii_tolower(text[3])) && absl::ascii_isxdigit(text[4]) &&
         absl::ascii_isxdigit(text[5]);
}

// Returns `json` with the backslash of each lone surrogate escape replaced by a byte that is not
// UTF-8, or nullopt if it has none. The parser refuses such escapes even in text that is not kept.
std::optional<std::string> MaskLoneSurrogates(absl::string_view json) {
  std::optional<std::string> masked;
  for (size_t at = json.find('\\'); at < json.size(); at = json.find('\\', at + 2)) {
    const absl::string_view escape = json.substr(at);
    if (!StartsWithSurrogate(escape, "89abcdef")) continue;
    if (StartsWithSurrogate(escape, "89ab") && StartsWithSurrogate(escape.substr(6), "cdef")) {
      at += 6;
      continue;
    }
    if (!masked) masked.emplace(json);
    (*masked)[at] = '\xff';
  }
  return masked;
}

absl::Status PayloadFault(absl::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat("the payload ", what));
}

absl::Status CollectFields(absl::string_view json, JsonFields::Values& values) {
  boost::json::parse_options options;
  options.max_depth = kDeepestJson;
  options.allow_invalid_utf8 = true;
  boost::json::basic_parser<FieldCollector> parser(options, values);
  const absl::string_view document = absl::StripPrefix(json, "\xEF\xBB\xBF");
  boost::system::error_code error;
  const size_t left =
      document.size() - parser.write_some(/*more=*/false, document.data(), document.size(), error);
  if (error == boost::json::error::too_deep) {
    return PayloadFault(absl::StrCat("is nested more than ", kDeepestJson, " deep"));
  }
  if (error || left > 0) {
    return PayloadFault(absl::StrCat("is not JSON; the fault is at byte ", json.size() - left + 1));
  }
  const bool is_object = absl::StartsWith(absl::StripLeadingAsciiWhitespace(document), "{");
  return is_object ? absl::OkStatus() : PayloadFault("is not a JSON object");
}

}  // namespace

absl::StatusOr<JsonFields> JsonFields::Read(absl::string_view json,
                                            std::initializer_list<const char*> paths) {
  JsonFields fields;
  for (const char* path : paths) fields.values_.try_emplace(path);
  const auto read = [&fields](absl::string_view text) {
    for (auto& [path, list] : fields.values_) list.clear();
    return CollectFields(text, fields.values_);
  };
  absl::Status status = read(json);
  if (!status.ok()) {
    if (const std::optional<std::string> masked = MaskLoneSurrogates(json)) status = read(*masked);
  }
  if (!status.ok()) return status;
  return fields;
}

}  // namespace buildml::server
