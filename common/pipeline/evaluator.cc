#include "common/pipeline/evaluator.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/functions.h"
#include "common/pipeline/selection.h"

namespace buildml::pipeline {
namespace {

absl::string_view Describe(Origin origin) {
  if (origin == Origin::kRefName) return "a ref name";
  if (origin == Origin::kEvent) return "text from the event";
  if (origin == Origin::kStep) return "an earlier step's value";
  return origin == Origin::kParameter ? "a free-text parameter" : "an upstream job's value";
}

// The error for a piece of a script whose value has this origin, which is not the author.
std::string WhyNotInScript(const Template::Piece& piece, Origin origin) {
  if (origin != Origin::kComputed) {
    return absl::StrCat(Quote(piece.source), " holds ", Describe(origin),
                        ", which an outsider can choose, so it cannot be put in a script; pass it "
                        "through env and read it there as \"$NAME\"");
  }
  const std::vector<std::string>& path = piece.expression.reference.path;
  // The prefix keeps a key such as "path" or "home" from hiding a variable that the job needs.
  const std::string name =
      path.empty() || !IsMadeOf(path.back(), "_-.")
          ? "VALUE"
          : absl::StrCat("MATRIX_", absl::StrReplaceAll(absl::AsciiStrToUpper(path.back()),
                                                        {{"-", "_"}, {".", "_"}}));
  return absl::StrCat(
      Quote(piece.source),
      " comes from a matrix that a job computes, which an outsider can choose, so it "
      "cannot be put in a script; add \"",
      name, ": ${{ ", Shorten(piece.source), " }}\" to env, and write \"$", name, "\" here");
}

bool ReadsAnyContext(const Expression& expression) {
  return Reads(expression, expression.reference.context) ||
         std::ranges::any_of(expression.operands, ReadsAnyContext);
}

// Evaluates what is inside one "${{ }}".
class Evaluator {
 public:
  Evaluator(const Scope& scope, const Location& at, Diagnostics& diagnostics)
      : scope_(scope), at_(at), diagnostics_(diagnostics) {}

  // `sure` is false behind a condition that is not known yet.
  Value Evaluate(const Expression& expression, bool sure) {
    absl::StatusOr<Value> value = Compute(expression, sure);
    if (value.ok()) {
      return diagnostics_.Spend(WorkOf(*value), at_) ? *std::move(value) : Value::Unknown();
    }
    // The condition may be there to keep this very value out, as in
    // `event.name == 'manual' && fromJSON(params.list)`.
    if (sure || !ReadsAnyContext(expression)) diagnostics_.Add(at_, value.status().message());
    return Value::Unknown();
  }

 private:
  absl::StatusOr<Value> Compute(const Expression& expression, bool sure) {
    const Operation operation = expression.operation;
    if (operation == Operation::kLiteral) return expression.literal.At(at_);
    if (operation == Operation::kReference) return scope_.look_up(expression.reference, at_);
    if (operation == Operation::kAlways) return Value::Bool(true);
    if (IsStatusFunction(operation)) {
      return scope_.status ? scope_.status(operation) : Value::Unknown();
    }
    if (operation == Operation::kAnd) return And(expression.operands, sure);
    if (operation == Operation::kOr) return Or(expression.operands, sure);
    if (operation == Operation::kCase) return Case(expression.operands, sure);
    if (operation == Operation::kPartialReference || operation == Operation::kIndex ||
        operation == Operation::kFilter) {
      ASSIGN_OR_RETURN(Selection selection, Select(expression, sure));
      return selection.Result();
    }
    std::vector<Value> operands;
    operands.reserve(expression.operands.size());
    for (const Expression& operand : expression.operands) {
      operands.push_back(Evaluate(operand, sure).At(at_));
    }
    if (operation == Operation::kList) return Value::List(std::move(operands));
    if (operation == Operation::kDate && operands[0].is_text() &&
        !absl::StrContains(operands[0].text(), '%')) {
      return absl::InvalidArgumentError("date() takes a format first, such as '%Y%m%d'");
    }
    const Origin origin = OriginOfResult(operation, operands);
    if (IsUndecided(operation, operands)) return Value::Unknown(origin);
    ASSIGN_OR_RETURN(const Value result, Apply(operation, operands));
    return result.From(origin);
  }

  // Evaluates `&&`. A left side that is returned is null, false or empty, so it carries no
  // outsider's text and counts as the author's.
  Value And(const std::vector<Expression>& sides, bool sure) {
    const Value left = Evaluate(sides[0], sure);
    if (!left.truthy()) return left.From(Origin::kAuthor);
    Value right = Evaluate(sides[1], sure && !left.is_unknown());
    return left.is_unknown() ? Value::Unknown(right.origin()) : right;
  }

  // Evaluates `||`. The left side's origin counts even when it is empty, so that a script is
  // refused on every run and not just on those that have, say, a tag.
  Value Or(const std::vector<Expression>& sides, bool sure) {
    Value left = Evaluate(sides[0], sure);
    if (left.truthy() && !left.is_unknown()) return left;
    const Value right = Evaluate(sides[1], sure && !left.is_unknown());
    const Origin origin = Either(left.origin(), right.origin());
    return left.is_unknown() ? Value::Unknown(origin) : right.From(origin);
  }

  // Evaluates case(), whose operands are pairs of a condition and a value, and then a default.
  Value Case(absl::Span<const Expression> operands, bool sure) {
    if (operands.size() == 1) return Evaluate(operands[0], sure);
    const Value condition = Evaluate(operands[0], sure);
    if (!condition.truthy()) return Case(operands.subspan(2), sure);
    if (!condition.is_unknown()) return Evaluate(operands[1], sure);
    const Origin origin = Evaluate(operands[1], /*sure=*/false).origin();
    return Value::Unknown(Either(origin, Case(operands.subspan(2), /*sure=*/false).origin()));
  }

  absl::StatusOr<Selection> Select(const Expression& expression, bool sure) {
    if (Reads(expression, expression.reference.context)) {
      return Selection(expression.reference, scope_, at_, diagnostics_);
    }
    const bool filters = expression.operation == Operation::kFilter;
    if (!filters && expression.operation != Operation::kIndex) {
      return Selection(Evaluate(expression, sure), scope_, at_, diagnostics_);
    }
    ASSIGN_OR_RETURN(Selection selection, Select(expression.operands[0], sure));
    RETURN_IF_ERROR(filters ? selection.Filter()
                            : selection.Index(Evaluate(expression.operands[1], sure)));
    return selection;
  }

  absl::StatusOr<Value> Apply(Operation operation, const std::vector<Value>& operands) {
    if (operation != Operation::kDate && operation != Operation::kHashFiles) {
      return ApplyFunction(operation, operands, at_);
    }
    ASSIGN_OR_RETURN(const std::vector<std::string> texts, TextsOf(operands));
    return operation == Operation::kDate ? Date(texts) : HashFiles(texts);
  }

  absl::StatusOr<Value> Date(const std::vector<std::string>& texts) const {
    if (texts.size() == 1 && !scope_.date) return Value::Unknown();
    absl::Time time = scope_.date.value_or(absl::Time());
    if (texts.size() == 2) {
      if (texts[1].empty()) return Value();
      if (!absl::ParseTime(absl::RFC3339_full, texts[1], &time, nullptr) &&
          !absl::ParseTime("%Y-%m-%d", texts[1], &time, nullptr)) {
        return absl::InvalidArgumentError(
            absl::StrCat("date(): ", Quote(texts[1]),
                         " is not a time such as 2025-01-31 or 2025-01-31T08:00:00Z"));
      }
    }
    return Value::Text(absl::FormatTime(texts[0], time, absl::UTCTimeZone()));
  }

  absl::StatusOr<Value> HashFiles(const std::vector<std::string>& patterns) const {
    if (const absl::StatusOr<PathFilter> filter = PathFilter::Parse(patterns); !filter.ok()) {
      return absl::InvalidArgumentError(absl::StrCat("hashFiles(): ", filter.status().message()));
    }
    return scope_.hash_files ? scope_.hash_files(patterns) : Value::Unknown();
  }

  const Scope& scope_;
  const Location& at_;
  Diagnostics& diagnostics_;
};

Value Fill(const Template& parsed, bool is_script, const Scope& scope, Diagnostics& diagnostics) {
  std::string text;
  Origin origin = Origin::kAuthor;
  bool known = true;
  for (const Template::Piece& piece : parsed.pieces) {
    Value value = EvaluateExpression(piece.expression, /*sure=*/true, scope, piece.at, diagnostics);
    if (is_script && value.origin() != Origin::kAuthor) {
      diagnostics.Add(piece.at, WhyNotInScript(piece, value.origin()));
      value = Value::Unknown();
    }
    if (value.is_unknown() && scope.stand_in) value = Value::Text(*scope.stand_in);
    if (parsed.whole()) return value;
    if (value.is_list() || value.is_map()) {
      diagnostics.Add(piece.at, absl::StrCat(Quote(piece.source), ": ", NotText(value)));
    }
    known = known && value.is_scalar();
    origin = Either(origin, value.origin());
    absl::StrAppend(&text, piece.text_before, value.text());
    if (text.size() > Diagnostics::kLargestJob) {
      diagnostics.Add(piece.at, absl::StrCat("this text comes to more than ",
                                             Diagnostics::kLargestJob >> 20, " MiB"));
      return Value::Unknown();
    }
  }
  text += parsed.text_after;
  return known ? Value::Text(std::move(text), origin) : Value::Unknown(origin);
}

Value Walk(const Value& value, bool is_script, const Scope& scope, Diagnostics& diagnostics) {
  if (!value.has_templates()) return value;
  if (value.is_template()) {
    const Value filled = Fill(value.unevaluated(), is_script, scope, diagnostics);
    return (diagnostics.FitsInJob(filled.size()) ? filled : Value::Unknown()).At(value.at());
  }
  if (value.is_list()) {
    std::vector<Value> items = value.items();
    for (Value& item : items) item = Walk(item, is_script, scope, diagnostics);
    return Value::List(std::move(items)).At(value.at());
  }
  std::vector<Value::Member> members = value.members();
  for (Value::Member& member : members) {
    member.value = Walk(member.value, is_script, scope, diagnostics);
  }
  return Value::Map(std::move(members)).At(value.at());
}

}  // namespace

Value Evaluate(const Value& value, const Scope& scope, Diagnostics& diagnostics) {
  if (!diagnostics.Spend(WorkOf(value), value.at())) return Value::Unknown();
  return Walk(value, /*is_script=*/false, scope, diagnostics);
}

Value EvaluateScript(const Value& value, const Scope& scope, Diagnostics& diagnostics) {
  if (!diagnostics.Spend(WorkOf(value), value.at())) return Value::Unknown();
  return Walk(value, /*is_script=*/true, scope, diagnostics);
}

Value EvaluateExpression(const Expression& expression, bool sure, const Scope& scope,
                         const Location& at, Diagnostics& diagnostics) {
  const WorkLabel label = LabelAt(at);
  return Evaluator(scope, at, diagnostics).Evaluate(expression, sure);
}

}  // namespace buildml::pipeline
