#include "common/pipeline/functions.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/json.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kLongestText = size_t{1} << 20;

absl::Status TooMuchText(absl::string_view function) {
  return absl::InvalidArgumentError(absl::StrCat(function, "() makes more than 1 MiB of text"));
}

// As string_view::find, but in linear time whatever the two texts are.
size_t FindPart(absl::string_view text, absl::string_view part) {
  if (part.empty()) return 0;
  if (part.size() > text.size()) return absl::string_view::npos;
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? absl::string_view::npos : static_cast<const char*>(found) - text.data();
}

// A whole number, or a version such as 12.8.1. It points into the text that it was read from.
struct Ordinal {
  bool negative = false;
  // The digits of each part with no zeros before them, and no parts of zero at the end.
  std::vector<absl::string_view> parts;
};

absl::StatusOr<Ordinal> ParseOrdinal(const Value& value) {
  constexpr size_t kMostParts = 16;
  absl::string_view text = value.text();
  const bool minus = absl::ConsumePrefix(&text, "-");
  if (!minus) absl::ConsumePrefix(&text, "v");
  Ordinal ordinal;
  for (absl::string_view part : absl::StrSplit(text, '.')) {
    if (part.empty() || !std::ranges::all_of(part, absl::ascii_isdigit) ||
        ordinal.parts.size() == (minus ? 1 : kMostParts)) {
      return absl::InvalidArgumentError(
          absl::StrCat("<, <=, > and >= compare whole numbers and versions such as 12.8.1, not ",
                       value.is_text() || value.is_bool() ? Quote(value.text())
                       : value.is_null()                  ? std::string("null")
                                                          : std::string(value.KindName())));
    }
    ordinal.parts.push_back(absl::ClippedSubstr(part, part.find_first_not_of('0')));
  }
  while (!ordinal.parts.empty() && ordinal.parts.back().empty()) ordinal.parts.pop_back();
  ordinal.negative = minus && !ordinal.parts.empty();
  return ordinal;
}

bool IsBelow(const Ordinal& a, const Ordinal& b) {
  if (a.negative != b.negative) return a.negative;
  const auto by_value = [](absl::string_view x, absl::string_view y) {
    return x.size() == y.size() ? x < y : x.size() < y.size();
  };
  return a.negative ? std::ranges::lexicographical_compare(b.parts, a.parts, by_value)
                    : std::ranges::lexicographical_compare(a.parts, b.parts, by_value);
}

absl::StatusOr<Value> Order(Operation operation, const Value& left, const Value& right) {
  ASSIGN_OR_RETURN(const Ordinal a, ParseOrdinal(left));
  ASSIGN_OR_RETURN(const Ordinal b, ParseOrdinal(right));
  if (operation == Operation::kLess) return Value::Bool(IsBelow(a, b));
  if (operation == Operation::kGreater) return Value::Bool(IsBelow(b, a));
  return Value::Bool(operation == Operation::kAtMost ? !IsBelow(b, a) : !IsBelow(a, b));
}

absl::StatusOr<Value> Format(const std::vector<std::string>& texts) {
  std::string out;
  for (absl::string_view rest = texts[0]; !rest.empty();) {
    if (out.size() > kLongestText) return TooMuchText("format");
    const char first = rest[0];
    if (absl::ConsumePrefix(&rest, "{{") || absl::ConsumePrefix(&rest, "}}")) {
      out.push_back(first);
    } else if (absl::ConsumePrefix(&rest, "{")) {
      const size_t end = rest.find('}');
      size_t index = 0;
      if (end == absl::string_view::npos || !absl::SimpleAtoi(rest.substr(0, end), &index)) {
        return absl::InvalidArgumentError(
            "format() takes {0}, {1} and so on; write {{ for a brace");
      }
      if (index >= texts.size() - 1) {
        return absl::InvalidArgumentError(
            absl::StrCat("format() has no argument for {", index, "}"));
      }
      out += texts[index + 1];
      rest.remove_prefix(end + 1);
    } else {
      out.push_back(first);
      rest.remove_prefix(1);
    }
  }
  return Value::Text(std::move(out));
}

absl::StatusOr<Value> Replace(absl::string_view rest, absl::string_view part,
                              absl::string_view replacement) {
  if (part.empty()) return absl::InvalidArgumentError("replace(): the part to replace is empty");
  std::string out;
  for (size_t at = FindPart(rest, part); at != absl::string_view::npos; at = FindPart(rest, part)) {
    absl::StrAppend(&out, rest.substr(0, at), replacement);
    if (out.size() > kLongestText) return TooMuchText("replace");
    rest.remove_prefix(at + part.size());
  }
  if (out.size() + rest.size() > kLongestText) return TooMuchText("replace");
  return Value::Text(absl::StrCat(out, rest));
}

absl::StatusOr<Value> Join(const std::vector<Value>& operands) {
  const Value separator = operands.size() == 2 ? operands[1] : Value::Text(",");
  if (!separator.is_scalar()) return absl::InvalidArgumentError(NotText(separator));
  ASSIGN_OR_RETURN(const std::vector<std::string> texts,
                   TextsOf(operands[0].is_list() ? operands[0].items() : std::vector{operands[0]}));
  std::string out;
  for (size_t i = 0; i < texts.size(); ++i) {
    if (i > 0) out += separator.text();
    out += texts[i];
    if (out.size() > kLongestText) return TooMuchText("join");
  }
  return Value::Text(std::move(out));
}

absl::StatusOr<Value> FromJson(const Value& operand, const Location& at) {
  if (!operand.is_scalar()) {
    return absl::InvalidArgumentError(
        absl::StrCat("fromJSON() takes text, and this is ", operand.KindName(), " already"));
  }
  if (absl::StripAsciiWhitespace(operand.text()).empty()) {
    return absl::InvalidArgumentError(
        "fromJSON(): the text is empty; if it may be, give a default, as in fromJSON(A || '[]')");
  }
  if (operand.is_bool()) return Value::Bool(operand.truthy());
  absl::StatusOr<Value> value = ParseJson(operand.text(), operand.origin(), at);
  if (value.ok()) return value;
  return absl::InvalidArgumentError(absl::StrCat("fromJSON() cannot read ", Quote(operand.text()),
                                                 ": ", value.status().message()));
}

absl::StatusOr<Value> JsonText(const Value& operand) {
  if (operand.size() > kLongestText) return TooMuchText("toJSON");
  std::string json = ToJson(operand);
  if (json.size() > kLongestText) return TooMuchText("toJSON");
  return Value::Text(std::move(json));
}

Value DigestOf(const std::vector<std::string>& texts) {
  if (texts.size() == 1) return Value::Text(Sha256Hex(texts[0]));
  Sha256 hash;
  for (const std::string& text : texts) hash.UpdateField(text);
  return Value::Text(hash.Finish());
}

absl::StatusOr<Value> ApplyToTexts(Operation operation, const std::vector<Value>& operands) {
  ASSIGN_OR_RETURN(const std::vector<std::string> texts, TextsOf(operands));
  switch (operation) {
    case Operation::kContains:
      return Value::Bool(FindPart(texts[0], texts[1]) != absl::string_view::npos);
    case Operation::kStartsWith:
      return Value::Bool(absl::StartsWith(texts[0], texts[1]));
    case Operation::kEndsWith:
      return Value::Bool(absl::EndsWith(texts[0], texts[1]));
    case Operation::kFormat:
      return Format(texts);
    case Operation::kReplace:
      return Replace(texts[0], texts[1], texts[2]);
    default:
      BUILDML_CHECK(operation == Operation::kDigest);
      return DigestOf(texts);
  }
}

}  // namespace

std::string NotText(const Value& value) {
  return absl::StrCat(value.KindName(), " cannot be used as text; ",
                      value.is_map() ? "pick one of its properties, or use toJSON()"
                                     : "pick one of its items, or use join() or toJSON()");
}

absl::StatusOr<std::vector<std::string>> TextsOf(const std::vector<Value>& operands) {
  std::vector<std::string> texts;
  texts.reserve(operands.size());
  for (const Value& operand : operands) {
    if (!operand.is_scalar()) return absl::InvalidArgumentError(NotText(operand));
    texts.push_back(operand.text());
  }
  return texts;
}

Origin OriginOfResult(Operation operation, const std::vector<Value>& operands) {
  switch (operation) {
    case Operation::kNot:
    case Operation::kEqual:
    case Operation::kLess:
    case Operation::kAtMost:
    case Operation::kGreater:
    case Operation::kAtLeast:
    case Operation::kContains:
    case Operation::kStartsWith:
    case Operation::kEndsWith:
    case Operation::kDigest:
    case Operation::kHashFiles:
      return Origin::kAuthor;
    case Operation::kDate:
      return operands[0].origin();
    default:
      Origin origin = Origin::kAuthor;
      for (const Value& operand : operands) origin = Either(origin, operand.origin());
      return origin;
  }
}

bool IsUndecided(Operation operation, const std::vector<Value>& operands) {
  if (operation == Operation::kNot) return operands[0].is_unknown();
  return std::ranges::any_of(operands, HoldsUnknown);
}

absl::StatusOr<Value> ApplyFunction(Operation operation, const std::vector<Value>& operands,
                                    const Location& at) {
  const Value& first = operands[0];
  if (operation == Operation::kContains && first.is_list()) {
    return Value::Bool(std::ranges::any_of(
        first.items(), [&operands](const Value& item) { return Equal(item, operands[1]); }));
  }
  switch (operation) {
    case Operation::kNot:
      return Value::Bool(!first.truthy());
    case Operation::kEqual:
      return Value::Bool(Equal(first, operands[1]));
    case Operation::kLess:
    case Operation::kAtMost:
    case Operation::kGreater:
    case Operation::kAtLeast:
      return Order(operation, first, operands[1]);
    case Operation::kJoin:
      return Join(operands);
    case Operation::kFromJson:
      return FromJson(first, at);
    case Operation::kToJson:
      return JsonText(first);
    default:
      return ApplyToTexts(operation, operands);
  }
}

}  // namespace buildml::pipeline
