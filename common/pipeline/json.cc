#include "common/pipeline/json.h"

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kDeepestJson = 64;
constexpr size_t kMostJsonValues = 100'000;

// Builds a value from the events of nlohmann's parser, whose own tree would turn 3.10 into 3.1.
// The parser chooses the names of the methods. Each returns false to stop it.
class JsonBuilder {
 public:
  JsonBuilder(Origin origin, const Location& at) : origin_(origin), at_(at) {}

  const Value& root() const { return root_; }
  const std::string& problem() const { return problem_; }

  bool null() { return Add(Value()); }
  bool boolean(bool truth) { return Add(Value::Bool(truth)); }
  bool number_integer(int64_t number) { return Add(Value::Number(absl::StrCat(number))); }
  bool number_unsigned(uint64_t number) { return Add(Value::Number(absl::StrCat(number))); }
  bool number_float(double /*number*/, const std::string& text) { return Add(Value::Number(text)); }
  bool string(const std::string& text) { return CheckText(text) && Add(Value::Text(text)); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return Stop("it is binary"); }

  bool start_object(size_t /*size*/) { return Open(); }
  bool key(const std::string& text) {
    if (!open_.back().keys.insert(text).second) return Stop("it repeats the key " + Quote(text));
    open_.back().members.push_back({text, at_, Value()});
    return CheckText(text);
  }
  bool end_object() { return Add(Value::Map(Close().members)); }
  bool start_array(size_t /*size*/) { return Open(); }
  bool end_array() { return Add(Value::List(Close().items)); }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const std::exception& error) {
    // The library's message starts with its own name for the error, in brackets.
    const absl::string_view message = error.what();
    return Stop(Shorten(absl::ClippedSubstr(message, message.find(' ') + 1)));
  }

 private:
  // A list or a map that has begun. It is a map once it has a key.
  struct Collection {
    std::vector<Value> items;
    std::vector<Value::Member> members;
    absl::flat_hash_set<std::string> keys;
  };

  bool Stop(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }

  bool CheckText(const std::string& text) {
    return !absl::StrContains(text, '\0') || Stop("it holds a NUL character");
  }

  bool Open() {
    open_.emplace_back();
    return open_.size() <= kDeepestJson ||
           Stop(absl::StrCat("it is nested more than ", kDeepestJson, " levels deep"));
  }

  Collection Close() {
    Collection collection = std::move(open_.back());
    open_.pop_back();
    return collection;
  }

  bool Add(const Value& bare) {
    if (++count_ > kMostJsonValues) {
      return Stop(absl::StrCat("it holds more than ", kMostJsonValues, " values"));
    }
    Value value = bare.From(origin_).At(at_);
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (open_.back().members.empty()) {
      open_.back().items.push_back(std::move(value));
    } else {
      open_.back().members.back().value = std::move(value);
    }
    return true;
  }

  Origin origin_;
  Location at_;
  std::vector<Collection> open_;
  size_t count_ = 0;
  Value root_;
  std::string problem_;
};

void AppendJsonText(absl::string_view text, std::string& out) {
  out.push_back('"');
  for (const char c : text) {
    if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20) {
      absl::StrAppendFormat(&out, "\\u%04x", static_cast<int>(c));
    } else {
      if (c == '"' || c == '\\') out.push_back('\\');
      out.push_back(c);
    }
  }
  out.push_back('"');
}

void AppendJson(const Value& value, std::string& out) {
  if (value.is_list() || value.is_map()) {
    out.push_back(value.is_list() ? '[' : '{');
    absl::string_view comma;
    for (const Value& item : value.items()) {
      absl::StrAppend(&out, std::exchange(comma, ","));
      AppendJson(item, out);
    }
    for (const Value::Member& member : value.members()) {
      absl::StrAppend(&out, std::exchange(comma, ","));
      AppendJsonText(member.key, out);
      out.push_back(':');
      AppendJson(member.value, out);
    }
    out.push_back(value.is_list() ? ']' : '}');
  } else if (value.is_number()) {
    out += value.text();
  } else if (value.is_text()) {
    AppendJsonText(value.text(), out);
  } else if (value.is_bool()) {
    out += value.truthy() ? "true" : "false";
  } else {
    out += "null";
  }
}

}  // namespace

absl::StatusOr<Value> ParseJson(absl::string_view text, Origin origin, const Location& at) {
  // The parser would take a NUL character for the end of the text.
  if (absl::StrContains(text, '\0')) return absl::InvalidArgumentError("it holds a NUL character");
  JsonBuilder builder(origin, at);
  if (nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &builder)) {
    return builder.root();
  }
  return absl::InvalidArgumentError(builder.problem());
}

std::string ToJson(const Value& value) {
  std::string out;
  AppendJson(value, out);
  return out;
}

}  // namespace buildml::pipeline
