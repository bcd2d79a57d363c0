#include "common/pipeline/expression.h"

#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/work_budget.h"
#include "common/pipeline/expression_parser.h"

namespace buildml::pipeline {
namespace {

// FillIn adds brackets and calls of fromJSON, and joins a template's expressions into one.
constexpr int kMostFilledInTerms = 3 * kMostTerms;
// The work that Diagnostics::Spend is charged for a term that is kept: about its size in memory.
constexpr size_t kWorkPerTerm = 256;

size_t CountStarts(absl::string_view text) {
  size_t count = 0;
  for (size_t at = text.find(kExpressionStart); at != absl::string_view::npos;
       at = text.find(kExpressionStart, at + 1)) {
    ++count;
  }
  return count;
}

Value WholeTemplate(Template::Piece piece, const Value& written) {
  auto whole = std::make_shared<Template>();
  piece.text_before.clear();
  whole->pieces.push_back(std::move(piece));
  return Value::Unevaluated(std::move(whole), written.size()).At(written.at());
}

void Visit(const Expression& expression, const Location& at,
           const std::function<void(const Expression&, const Location&)>& visit) {
  visit(expression, at);
  for (const Expression& operand : expression.operands) Visit(operand, at, visit);
}

}  // namespace

Value ParseTemplate(absl::string_view text, const Location& at, absl::Span<const Location> starts,
                    Diagnostics& diagnostics) {
  auto parsed = std::make_shared<Template>();
  absl::string_view rest = text;
  bool failed = false;
  size_t index = 0;
  for (size_t start = rest.find(kExpressionStart); start != absl::string_view::npos;
       start = rest.find(kExpressionStart)) {
    const Location& here = index < starts.size() ? starts[index] : at;
    const absl::string_view inside = rest.substr(start + kExpressionStart.size());
    auto [expression, after, terms] = ParseExpression(inside, "}}");
    if (!diagnostics.Spend(kWorkPerTerm * terms, here)) return Value::Unknown().At(at);
    const absl::string_view taken = inside.substr(0, inside.size() - after.size());
    if (expression.ok()) {
      const absl::string_view source = absl::StripAsciiWhitespace(absl::StripSuffix(taken, "}}"));
      parsed->pieces.push_back(
          {std::string(rest.substr(0, start)), *std::move(expression), std::string(source), here});
    } else {
      diagnostics.Add(here, expression.status().message());
      failed = true;
    }
    index += 1 + CountStarts(taken);
    rest = after;
  }
  if (failed) return Value::Unknown().At(at);
  parsed->text_after = std::string(rest);
  return Value::Unevaluated(std::move(parsed), text.size()).At(at);
}

Value ParseCondition(const Value& value, Diagnostics& diagnostics) {
  if (value.is_null()) return Value::Bool(true);
  if (value.is_bool() || value.is_unknown()) return value;
  if (value.is_text()) {
    auto [expression, after, terms] = ParseExpression(value.text(), "");
    if (!diagnostics.Spend(kWorkPerTerm * terms, value.at()))
      return Value::Unknown().At(value.at());
    if (expression.ok()) {
      return WholeTemplate({"", *std::move(expression), value.text(), value.at()}, value);
    }
    diagnostics.Add(value.at(), expression.status().message());
  } else if (value.is_template()) {
    const Template& parsed = value.unevaluated();
    const std::string around = parsed.pieces[0].text_before + parsed.text_after;
    if (parsed.pieces.size() == 1 && absl::StripAsciiWhitespace(around).empty()) {
      return WholeTemplate(parsed.pieces[0], value);
    }
    diagnostics.Add(value.at(), "if: put the whole condition in one ${{ }}, or none of it");
  } else {
    diagnostics.Add(value.at(), absl::StrCat("if: expected a condition, found ", value.KindName()));
  }
  return Value::Unknown().At(value.at());
}

Value ParseFilledIn(absl::string_view text, Diagnostics& diagnostics, const Location& at) {
  const Value written = Value::Text(std::string(text)).At(at);
  absl::StatusOr<Expression> expression = ParseExpression(text, "", kMostFilledInTerms).expression;
  if (expression.ok()) {
    return WholeTemplate({"", *std::move(expression), written.text(), at}, written);
  }
  diagnostics.Add(at, expression.status().message());
  return Value::Unknown().At(at);
}

bool Reads(const Expression& expression, Context context) {
  return expression.reference.context == context &&
         (expression.operation == Operation::kReference ||
          expression.operation == Operation::kPartialReference);
}

bool ChecksStatus(const Value& value) {
  bool checks = false;
  ForEachExpression(value, [&checks](const Expression& expression, const Location& /*at*/) {
    checks |= IsStatusFunction(expression.operation);
  });
  return checks;
}

Value WithImplicitSuccess(const Value& condition) {
  const Expression success{.operation = Operation::kSuccess};
  if (condition.is_bool() && condition.truthy()) {
    return WholeTemplate({"", success, "success()", condition.at()}, condition);
  }
  if (!condition.is_template() || ChecksStatus(condition)) return condition;
  Template::Piece piece = condition.unevaluated().pieces[0];
  Expression both{.operation = Operation::kAnd, .operands = {success}};
  both.operands.push_back(std::move(piece.expression));
  piece.expression = std::move(both);
  return WholeTemplate(std::move(piece), condition);
}

void ForEachExpression(const Value& value,
                       const std::function<void(const Expression&, const Location&)>& visit) {
  if (!value.has_templates()) return;
  for (const Value& item : value.items()) ForEachExpression(item, visit);
  for (const Value::Member& member : value.members()) ForEachExpression(member.value, visit);
  if (!value.is_template()) return;
  for (const Template::Piece& piece : value.unevaluated().pieces) {
    WorkBudget::Checkpoint();
    Visit(piece.expression, piece.at, visit);
  }
}

}  // namespace buildml::pipeline
