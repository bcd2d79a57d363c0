#include "client/import/term.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"

namespace buildml::importer {
namespace {

using Kind = Term::Kind;

Term Make(Kind kind, absl::string_view text, std::vector<Term> operands) {
  return {.kind = kind, .text = std::string(text), .operands = std::move(operands)};
}

bool IsOperator(const Term& term, absl::string_view text) {
  return term.is(Kind::kOperator) && term.text == text;
}

bool IsStatusCall(const Term& term) { return term.is(Kind::kCall) && term.operands.empty(); }

bool IsTextTest(absl::string_view function) {
  return function == "contains" || function == "startsWith" || function == "endsWith";
}

bool IsBool(const Term& term) { return TypesOf(term) == Term::kMayBeBool; }

std::optional<double> NumberOf(const Term& literal) {
  if (literal.is(Kind::kBool)) return literal.is_true() ? 1 : 0;
  double number = 0;
  if (literal.text.empty() || absl::SimpleAtod(literal.text, &number)) return number;
  return std::nullopt;
}

bool CompareLiterals(absl::string_view comparison, const Term& left, const Term& right) {
  int order = absl::AsciiStrToLower(left.text).compare(absl::AsciiStrToLower(right.text));
  if (!left.is(Kind::kText) || !right.is(Kind::kText)) {
    const std::optional<double> a = NumberOf(left);
    const std::optional<double> b = NumberOf(right);
    if (!a || !b) return comparison == "!=";
    order = static_cast<int>(*a > *b) - static_cast<int>(*a < *b);
  }
  if (comparison == "!=") return order != 0;
  if (order == 0) return absl::EndsWith(comparison, "=");
  return absl::StartsWith(comparison, order < 0 ? "<" : ">");
}

// The parts of a call of format() whose first argument is a literal; nullopt if that is malformed.
std::optional<std::vector<Term>> FormatParts(const std::vector<Term>& arguments) {
  std::vector<Term> parts;
  for (absl::string_view rest = arguments[0].text; !rest.empty();) {
    const absl::string_view first = rest.substr(0, 1);
    if (absl::ConsumePrefix(&rest, "{{") || absl::ConsumePrefix(&rest, "}}")) {
      parts.push_back(Text(first));
    } else if (first == "{") {
      const size_t end = rest.find('}');
      size_t index = 0;
      constexpr size_t kMostParts = 200;
      if (end == absl::string_view::npos || !absl::SimpleAtoi(rest.substr(1, end - 1), &index) ||
          index >= arguments.size() - 1 || parts.size() > kMostParts) {
        return std::nullopt;
      }
      parts.push_back(arguments[index + 1]);
      rest.remove_prefix(end + 1);
    } else {
      const size_t end = std::min(rest.find_first_of("{}", 1), rest.size());
      parts.push_back(Text(rest.substr(0, end)));
      rest.remove_prefix(end);
    }
  }
  return parts;
}

bool Any(const Term& term, const std::function<bool(const Term&)>& test) {
  bool found = false;
  Visit(term, [&](const Term& part) { found = found || test(part); });
  return found;
}

std::string QuoteLiteral(absl::string_view text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "''"}}), "'");
}

std::string PropertyOf(const std::string& name) {
  const bool plain = name == "*" || (!name.empty() && IsMadeOf(name, "_-"));
  return plain ? "." + name : absl::StrCat("[", QuoteLiteral(name), "]");
}

// How tightly a term binds: the higher, the tighter.
int Precedence(const Term& term) {
  if (term.is(Kind::kNot)) return 3;
  if (!term.is(Kind::kOperator)) return 4;
  if (term.text == "||") return 0;
  return term.text == "&&" ? 1 : 2;
}

std::string Operand(const Term& term, int least) {
  const std::string text = ToExpression(term);
  return Precedence(term) < least ? absl::StrCat("(", text, ")") : text;
}

std::string Arguments(const std::vector<Term>& terms) {
  std::string text;
  for (const Term& term : terms)
    absl::StrAppend(&text, text.empty() ? "" : ", ", ToExpression(term));
  return text;
}

std::string ConcatAsFormat(const Term& term) {
  std::string format;
  std::vector<Term> arguments;
  for (const Term& part : term.operands) {
    if (part.is_literal()) {
      format += absl::StrReplaceAll(part.text, {{"{", "{{"}, {"}", "}}"}});
    } else {
      absl::StrAppend(&format, "{", arguments.size(), "}");
      arguments.push_back(part);
    }
  }
  return absl::StrCat("format(", QuoteLiteral(format), ", ", Arguments(arguments), ")");
}

}  // namespace

int TypesOf(const Term& term) {
  switch (term.kind) {
    case Kind::kNull:
      return Term::kMayBeNull;
    case Kind::kBool:
    case Kind::kNot:
      return Term::kMayBeBool;
    case Kind::kNumber:
    case Kind::kText:
    case Kind::kConcat:
      return Term::kMayBeText;
    case Kind::kReference:
      return term.types;
    case Kind::kCall:
      if (IsStatusCall(term) || IsTextTest(term.text)) return Term::kMayBeBool;
      return term.text == "fromJSON" || term.text == "case" ? Term::kAnything : Term::kMayBeText;
    case Kind::kOperator:
      if (term.text == "&&") return TypesOf(term.operands[0]) | TypesOf(term.operands[1]);
      if (term.text != "||") return Term::kMayBeBool;
      if (IsOperator(term.operands[0], "&&")) {
        return (TypesOf(term.operands[0].operands[1]) & ~Term::kMayBeNull) |
               TypesOf(term.operands[1]);
      }
      return (TypesOf(term.operands[0]) & ~Term::kMayBeNull) | TypesOf(term.operands[1]);
    default:
      return Term::kAnything;
  }
}

bool Term::is_true() const {
  if (kind == Kind::kBool) return text == "true";
  if (kind == Kind::kNumber) return NumberOf(*this) != 0;
  return kind == Kind::kText && !text.empty();
}

Term Bool(bool truth) { return Make(Kind::kBool, truth ? "true" : "false", {}); }

Term Text(absl::string_view text) { return Make(Kind::kText, text, {}); }

Term Reference(std::vector<std::string> path, int types, bool trusted) {
  return {.kind = Kind::kReference, .path = std::move(path), .types = types, .trusted = trusted};
}

Term Variable(const std::string& name) {
  return Reference({"env", name}, Term::kMayBeNull | Term::kMayBeText);
}

Term Secret(absl::string_view name) {
  return Reference({"secrets", absl::AsciiStrToUpper(name)}, Term::kMayBeText);
}

Term Problem(const Location& at, std::string why) {
  return {.kind = Kind::kProblem, .text = std::move(why), .at = at};
}

Term Not(Term term) {
  if (term.is_literal()) return Bool(!term.is_true());
  if (term.is(Kind::kNot) && IsBool(term.operands[0])) return term.operands[0];
  if (IsOperator(term, "==") || IsOperator(term, "!=")) {
    term.text = term.text == "==" ? "!=" : "==";
    return term;
  }
  return Make(Kind::kNot, "", {std::move(term)});
}

Term And(Term left, Term right) {
  if (left.is_literal()) return left.is_true() ? right : left;
  if (IsBool(left) && right.is(Kind::kBool)) return right.is_true() ? left : right;
  return Make(Kind::kOperator, "&&", {std::move(left), std::move(right)});
}

Term Or(Term left, Term right) {
  if (left.is_literal()) return left.is_true() ? left : right;
  if (IsBool(left) && right.is(Kind::kBool)) return right.is_true() ? right : left;
  if (IsOperator(left, "&&") && left.operands[1].is_false()) return right;
  if (IsOperator(left, "||") && left.operands[1].is_false()) {
    return Or(left.operands[0], std::move(right));
  }
  return Make(Kind::kOperator, "||", {std::move(left), std::move(right)});
}

Term Choose(Term condition, Term if_true, Term if_false) {
  return Or(And(std::move(condition), std::move(if_true)), std::move(if_false));
}

Term Compare(absl::string_view comparison, Term left, Term right) {
  if (left.is_literal() && right.is_literal()) {
    return Bool(CompareLiterals(comparison, left, right));
  }
  // A choice between literals is compared side by side, so that `(c && 'a' || 'b') == 'a'` is `c`.
  if (right.is_literal() && IsOperator(left, "||") && left.operands[1].is_literal() &&
      IsOperator(left.operands[0], "&&") && left.operands[0].operands[1].is_true()) {
    const Term condition = AsBool(left.operands[0].operands[0]);
    const bool if_true = CompareLiterals(comparison, left.operands[0].operands[1], right);
    const bool if_false = CompareLiterals(comparison, left.operands[1], right);
    if (if_true == if_false) return Bool(if_true);
    return if_true ? condition : Not(condition);
  }
  return Make(Kind::kOperator, comparison, {std::move(left), std::move(right)});
}

Term Call(const std::string& function, std::vector<Term> arguments) {
  const bool all_literal = std::ranges::all_of(arguments, &Term::is_literal);
  if (IsTextTest(function) && all_literal) {
    const std::string whole = absl::AsciiStrToLower(arguments[0].text);
    const std::string part = absl::AsciiStrToLower(arguments[1].text);
    if (function == "contains") return Bool(absl::StrContains(whole, part));
    return Bool(function == "startsWith" ? whole.starts_with(part) : whole.ends_with(part));
  }
  if (function == "format" && arguments[0].is_literal()) {
    if (auto parts = FormatParts(arguments)) return Concat(*std::move(parts));
  }
  while (function == "case" && arguments.size() > 2 && arguments[0].is_literal()) {
    if (arguments[0].is_true()) return arguments[1];
    arguments.erase(arguments.begin(), arguments.begin() + 2);
    if (arguments.size() == 1) return arguments[0];
  }
  if (function == "fromJSON" && all_literal) {
    const std::string& text = arguments[0].text;
    if (text == "true" || text == "false") return Bool(text == "true");
    if (!text.empty() && std::ranges::all_of(text, absl::ascii_isdigit)) {
      return Make(Kind::kNumber, text, {});
    }
  }
  return Make(Kind::kCall, function, std::move(arguments));
}

Term Concat(std::vector<Term> parts) {
  std::vector<Term> merged;
  for (Term& whole : parts) {
    if (!whole.is(Kind::kConcat)) whole = Make(Kind::kConcat, "", {whole});
    for (Term& part : whole.operands) {
      if (!part.is_literal()) {
        merged.push_back(std::move(part));
      } else if (!merged.empty() && merged.back().is_literal()) {
        merged.back().text += part.text;
      } else if (!part.text.empty()) {
        merged.push_back(Text(part.text));
      }
    }
  }
  if (merged.empty()) return Text("");
  if (merged.size() == 1 && TypesOf(merged[0]) == Term::kMayBeText) return merged[0];
  return Make(Kind::kConcat, "", std::move(merged));
}

Term Index(Term whole, Term key) {
  if (whole.is_literal()) return {};
  return Make(Kind::kIndex, "", {std::move(whole), std::move(key)});
}

Term AsCondition(const Term& term) {
  if (term.is_literal()) return Bool(term.is_true());
  if (term.is(Kind::kNot)) return Not(AsCondition(term.operands[0]));
  if (term.is_number) {
    const Term text = Reference(term.path, term.types, term.trusted);
    return And(text, Compare("!=", text, Text("0")));
  }
  const bool is_and = IsOperator(term, "&&");
  if (!is_and && !IsOperator(term, "||")) return term;
  Term left = AsCondition(term.operands[0]);
  Term right = AsCondition(term.operands[1]);
  if (right.is_literal()) return right.is_true() == is_and ? left : right;
  return is_and ? And(std::move(left), std::move(right)) : Or(std::move(left), std::move(right));
}

Term AsBool(const Term& term) {
  Term condition = AsCondition(term);
  if (IsBool(condition)) return condition;
  if ((TypesOf(condition) & ~Term::kMayBeNull) == Term::kMayBeText) {
    return Make(Kind::kOperator, "!=", {std::move(condition), Term()});
  }
  return Make(Kind::kNot, "", {Make(Kind::kNot, "", {std::move(condition)})});
}

Term AsText(Term term) {
  const int types = TypesOf(term);
  if ((types & Term::kMayBeNull) == 0) return term;
  if ((types & Term::kMayBeBool) == 0) return Or(std::move(term), Text(""));
  return Make(Kind::kConcat, "", {std::move(term)});
}

Term Rebuild(const Term& model, std::vector<Term> operands) {
  switch (model.kind) {
    case Kind::kNot:
      return Not(std::move(operands[0]));
    case Kind::kOperator:
      if (model.text == "&&") return And(std::move(operands[0]), std::move(operands[1]));
      if (model.text == "||") return Or(std::move(operands[0]), std::move(operands[1]));
      return Compare(model.text, std::move(operands[0]), std::move(operands[1]));
    case Kind::kCall:
      return Call(model.text, std::move(operands));
    case Kind::kConcat:
      return Concat(std::move(operands));
    case Kind::kIndex:
      return Index(std::move(operands[0]), std::move(operands[1]));
    case Kind::kList:
      return Make(Kind::kList, "", std::move(operands));
    default:
      return model;
  }
}

Term Substitute(const Term& term, const Replacer& replace) {
  if (term.is(Kind::kReference)) return replace(term).value_or(term);
  std::vector<Term> operands;
  operands.reserve(term.operands.size());
  for (const Term& operand : term.operands) operands.push_back(Substitute(operand, replace));
  return Rebuild(term, std::move(operands));
}

void Visit(const Term& term, const std::function<void(const Term&)>& visit) {
  visit(term);
  for (const Term& operand : term.operands) Visit(operand, visit);
}

bool Reads(const Term& term, absl::string_view context) {
  return Any(term, [context](const Term& part) { return part.Reads(context); });
}

bool CallsStatus(const Term& term) { return Any(term, IsStatusCall); }

bool NeedsStep(const Term& term) {
  return Reads(term, "env") || Reads(term, "secrets") || Reads(term, "steps") || CallsStatus(term);
}

Term WhereItMayHold(const Term& condition) {
  if (IsOperator(condition, "&&") || IsOperator(condition, "||")) {
    return AsCondition(Rebuild(
        condition, {WhereItMayHold(condition.operands[0]), WhereItMayHold(condition.operands[1])}));
  }
  const bool is_unknown = Any(condition, [](const Term& part) { return part.is(Kind::kProblem); });
  return is_unknown || NeedsStep(condition) ? Bool(true) : condition;
}

bool MayBeListOrMap(const Term& term) {
  return (TypesOf(term) & ~(Term::kMayBeNull | Term::kMayBeBool | Term::kMayBeText)) != 0;
}

bool IsNeverEmpty(const Term& term) {
  if (IsOperator(term, "||")) return IsNeverEmpty(term.operands[1]);
  return term.is_true() || (term.is(Kind::kConcat) && !Sketch(term, "").empty());
}

bool IsTrusted(const Term& term) {
  if (NeedsStep(term)) return false;
  if (IsBool(term)) return true;
  if (term.is(Kind::kReference)) return term.trusted;
  if (IsOperator(term, "&&")) return IsTrusted(term.operands[1]);
  return std::ranges::all_of(term.operands, IsTrusted);
}

std::vector<Term> PartsOf(const Term& term) {
  return term.is(Kind::kConcat) ? term.operands : std::vector<Term>{term};
}

std::vector<Term> Split(const Term& term, absl::string_view separators) {
  std::vector<std::vector<Term>> groups(1);
  for (const Term& part : PartsOf(term)) {
    if (!part.is_literal()) {
      groups.back().push_back(part);
      continue;
    }
    const std::vector<std::string> texts = absl::StrSplit(part.text, absl::ByAnyChar(separators));
    for (size_t i = 0; i < texts.size(); ++i) {
      if (i > 0) groups.emplace_back();
      groups.back().push_back(Text(texts[i]));
    }
  }
  std::vector<Term> items;
  for (std::vector<Term>& group : groups) {
    if (group.front().is_literal()) absl::StripLeadingAsciiWhitespace(&group.front().text);
    if (group.back().is_literal()) absl::StripTrailingAsciiWhitespace(&group.back().text);
    if (Term item = Concat(std::move(group)); !item.is_false()) items.push_back(std::move(item));
  }
  return items;
}

std::string Sketch(const Term& term, absl::string_view stand_in) {
  std::string text;
  for (const Term& part : PartsOf(term)) {
    absl::StrAppend(&text, part.is_literal() ? absl::string_view(part.text) : stand_in);
  }
  return text;
}

std::string ToExpression(const Term& term) {
  const std::vector<Term>& operands = term.operands;
  switch (term.kind) {
    case Kind::kBool:
    case Kind::kNumber:
      return term.text;
    case Kind::kText:
      return QuoteLiteral(term.text);
    case Kind::kList:
      return absl::StrCat("[", Arguments(operands), "]");
    case Kind::kReference: {
      std::string text = term.path[0];
      for (size_t i = 1; i < term.path.size(); ++i) text += PropertyOf(term.path[i]);
      return text;
    }
    case Kind::kIndex:
      return Operand(operands[0], 4) + (operands[1].is(Kind::kText)
                                            ? PropertyOf(operands[1].text)
                                            : absl::StrCat("[", ToExpression(operands[1]), "]"));
    case Kind::kNot:
      return "!" + Operand(operands[0], 3);
    case Kind::kOperator: {
      const int least = Precedence(term) == 2 ? 3 : Precedence(term);
      return absl::StrCat(Operand(operands[0], least), " ", term.text, " ",
                          Operand(operands[1], least));
    }
    case Kind::kCall:
      return absl::StrCat(term.text, "(", Arguments(operands), ")");
    case Kind::kConcat:
      return ConcatAsFormat(term);
    default:
      return "null";
  }
}

std::string ToTemplate(const Term& term) {
  // One part alone would keep its type in a template, and so null would not become text.
  if (term.is(Kind::kConcat) && term.operands.size() == 1) {
    return absl::StrCat("${{ ", ToExpression(term), " }}");
  }
  std::string text;
  for (const Term& part : PartsOf(term)) {
    text += part.is_literal() ? absl::StrReplaceAll(part.text, {{"${{", "${{ '${{' }}"}})
                              : absl::StrCat("${{ ", ToExpression(part), " }}");
  }
  return text;
}

}  // namespace buildml::importer
