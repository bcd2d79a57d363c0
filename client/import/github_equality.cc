#include "client/import/github_equality.h"

#include <string>
#include <utility>

#include "absl/strings/ascii.h"

namespace buildml::importer {
namespace {

bool IsBoolOrNull(const Term& term) {
  return (TypesOf(term) & ~Term::kMayBeNull) == Term::kMayBeBool;
}

// Whether the text `value` is `word`, which is "true" or "false", in any of its usual cases.
std::optional<Equality> IsWord(const Term& value, const std::string& word) {
  if (value.is(Term::Kind::kConcat) && value.operands.size() == 1 &&
      IsBoolOrNull(value.operands[0])) {
    return Equality{Compare("==", value.operands[0], Bool(word == "true"))};
  }
  const bool is_written_in_run = Reads(value, "steps") || Reads(value, "needs") ||
                                 Reads(value, "env") || Reads(value, "params");
  if (!is_written_in_run || IsTrusted(value) || Reads(value, "secrets")) return std::nullopt;
  const std::string capital = absl::AsciiStrToUpper(word.substr(0, 1)) + word.substr(1);
  Term words{.kind = Term::Kind::kList,
             .operands = {Text(word), Text(capital), Text(absl::AsciiStrToUpper(word))}};
  return Equality{Call("contains", {std::move(words), value})};
}

}  // namespace

std::optional<Equality> GitHubEquality(const Term& value, const Term& literal) {
  if (IsBoolOrNull(value)) {
    // Null is 0, as false is.
    if (Compare("==", Bool(true), literal).is_true()) return Equality{AsBool(value)};
    if (Compare("==", Bool(false), literal).is_true()) return Equality{Not(AsCondition(value))};
    return Equality{.holds = Bool(false), .mixes_types = true};
  }
  if ((TypesOf(value) & Term::kMayBeBool) != 0) {
    if (literal.is_true() || literal.is(Term::Kind::kNumber)) return std::nullopt;
    // Such a value's false may reach buildml as text.
    return Equality{Or(Not(AsCondition(value)), Compare("==", value, Bool(false)))};
  }
  if (literal.is(Term::Kind::kBool)) {
    Term holds = literal.is_true() ? Compare("==", value, Text("1"))
                                   : Or(Not(value), Compare("==", value, Text("0")));
    return Equality{.holds = std::move(holds), .mixes_types = true};
  }
  const std::string word = absl::AsciiStrToLower(literal.text);
  return word == "true" || word == "false" ? IsWord(value, word) : std::nullopt;
}

Term AsStored(Term value) {
  if ((TypesOf(value) & Term::kMayBeBool) == 0) return value;
  return Concat({std::move(value)});
}

}  // namespace buildml::importer
