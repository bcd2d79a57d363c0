#include "common/pipeline/fill_in.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/text.h"
#include "common/pipeline/expression.h"
#include "common/pipeline/json.h"

namespace buildml::pipeline {
namespace {

// Whether an expression, apart from its operands, is left for the agent.
bool IsDeferred(const Expression& expression) {
  return IsStatusFunction(expression.operation) || Reads(expression, Context::kSteps) ||
         Reads(expression, Context::kEnv) || Reads(expression, Context::kSecrets);
}

bool HoldsDeferred(const Expression& expression) {
  return IsDeferred(expression) || std::ranges::any_of(expression.operands, HoldsDeferred);
}

std::string InQuotes(absl::string_view text) {
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", "''"}}), "'");
}

std::string SpellValue(const Value& value) {
  if (value.is_text() && !value.is_number()) return InQuotes(value.text());
  if (value.is_null() || value.is_bool()) return ToJson(value);
  return absl::StrCat("fromJSON(", InQuotes(ToJson(value)), ")");
}

std::string SpellReference(const Reference& reference) {
  std::string text = reference.Spelling(0);
  for (const std::string& name : reference.path) {
    text += !name.empty() && IsMadeOf(name, "_-") ? "." + name : "[" + InQuotes(name) + "]";
  }
  return text;
}

bool IsSelection(const Expression& expression) {
  return expression.operation == Operation::kIndex || expression.operation == Operation::kFilter;
}

// Whether an index after `expression` would apply to each of its items.
bool IsFiltered(const Expression& expression) {
  return expression.operation == Operation::kFilter ||
         (IsSelection(expression) && IsFiltered(expression.operands[0]));
}

// Prints what is inside one "${{ }}", with the value of each part that can have one already.
class Filler {
 public:
  Filler(const Scope& scope, const Location& at, Diagnostics& diagnostics)
      : scope_(scope), at_(at), diagnostics_(diagnostics) {}

  bool known() const { return known_; }

  // `sure` says whether the agent is sure to evaluate the expression. If it is not, a part that
  // has an error is printed as it stands, and fails only if it is reached.
  std::string Print(const Expression& expression, bool sure) {
    if (const std::optional<Value> value = ValueOf(expression, sure)) return SpellValue(*value);
    return PrintParts(expression, sure);
  }

 private:
  std::optional<Value> ValueOf(const Expression& expression, bool sure) {
    if (HoldsDeferred(expression)) return std::nullopt;
    Value value = EvaluateExpression(expression, sure, scope_, at_, diagnostics_);
    return HoldsUnknown(value) ? std::nullopt : std::optional(std::move(value));
  }

  std::string PrintParts(const Expression& expression, bool sure) {
    const Operation operation = expression.operation;
    const std::vector<Expression>& operands = expression.operands;
    if (operation == Operation::kAnd || operation == Operation::kOr) {
      return PrintLogic(expression, sure);
    }
    if (IsSelection(expression)) {
      const Expression& base = operands[0];
      const std::string text = IsFiltered(base) ? PrintParts(base, sure) : Print(base, sure);
      if (operation == Operation::kFilter) return absl::StrCat("(", text, ").*");
      return absl::StrCat("(", text, ")[", Print(operands[1], sure), "]");
    }
    const bool is_reference = Reads(expression, expression.reference.context);
    if (!IsDeferred(expression) && (is_reference || operation == Operation::kHashFiles ||
                                    (operation == Operation::kDate && operands.size() == 1))) {
      if (HoldsDeferred(expression)) {
        diagnostics_.Add(at_, absl::StrCat(NameOf(operation),
                                           "() is settled before the job starts, so its "
                                           "arguments cannot depend on steps"));
      }
      known_ = false;
    }
    if (is_reference) return SpellReference(expression.reference);
    std::vector<std::string> parts;
    parts.reserve(operands.size());
    for (const Expression& operand : operands) {
      parts.push_back(Print(operand, sure && (parts.empty() || operation != Operation::kCase)));
    }
    const absl::string_view name = NameOf(operation);
    if (operation == Operation::kList) return absl::StrCat("[", absl::StrJoin(parts, ", "), "]");
    if (operation == Operation::kNot) return "!" + parts[0];
    if (IsMadeOf(name, "")) return absl::StrCat(name, "(", absl::StrJoin(parts, ", "), ")");
    return absl::StrCat("(", parts[0], " ", name, " ", parts[1], ")");
  }

  std::string PrintLogic(const Expression& expression, bool sure) {
    const std::vector<Expression>& sides = expression.operands;
    if (const std::optional<Value> left = ValueOf(sides[0], sure)) {
      const bool decides = left->truthy() == (expression.operation == Operation::kOr);
      if (decides) return SpellValue(*left);
      // The left side stays before a filter, which would otherwise reach an index after this.
      if (!IsFiltered(sides[1])) return Print(sides[1], sure);
    }
    const std::string left = Print(sides[0], sure);
    return absl::StrCat("(", left, " ", NameOf(expression.operation), " ",
                        Print(sides[1], /*sure=*/false), ")");
  }

  const Scope& scope_;
  const Location& at_;
  Diagnostics& diagnostics_;
  bool known_ = true;
};

std::string WithBracesDoubled(absl::string_view text) {
  return absl::StrReplaceAll(text, {{"{", "{{"}, {"}", "}}"}});
}

}  // namespace

bool DependsOnSteps(const Value& value) {
  bool depends = false;
  ForEachExpression(value, [&depends](const Expression& expression, const Location& /*at*/) {
    depends |= IsDeferred(expression);
  });
  return depends;
}

Value FillIn(const Value& value, const Scope& scope, Diagnostics& diagnostics) {
  if (value.is_scalar()) return Value::Text(SpellValue(value)).At(value.at());
  if (!value.is_template()) return Value::Unknown();
  const int64_t reported = diagnostics.reported();
  const Template& parsed = value.unevaluated();
  std::string format;
  std::vector<std::string> parts;
  bool known = true;
  for (const Template::Piece& piece : parsed.pieces) {
    absl::StrAppend(&format, WithBracesDoubled(piece.text_before), "{", parts.size(), "}");
    Filler filler(scope, piece.at, diagnostics);
    parts.push_back(filler.Print(piece.expression, /*sure=*/true));
    known = known && filler.known();
    if (!diagnostics.FitsInJob(parts.back().size())) return Value::Unknown();
  }
  if (!known || diagnostics.reported() != reported) return Value::Unknown();
  format += WithBracesDoubled(parsed.text_after);
  std::string text = parsed.whole() ? parts[0]
                                    : absl::StrCat("format(", InQuotes(format), ", ",
                                                   absl::StrJoin(parts, ", "), ")");
  // A text that is over the parser's limits is reported here, and not by the agent.
  if (ParseFilledIn(text, diagnostics, value.at()).is_unknown()) return Value::Unknown();
  return Value::Text(std::move(text)).At(value.at());
}

std::vector<Reference> ReferencesIn(absl::string_view filled_in) {
  Diagnostics ignored;
  std::vector<Reference> references;
  ForEachExpression(ParseFilledIn(filled_in, ignored),
                    [&references](const Expression& expression, const Location& /*at*/) {
                      if (expression.operation == Operation::kReference) {
                        references.push_back(expression.reference);
                      }
                    });
  return references;
}

}  // namespace buildml::pipeline
