#include "common/pipeline/evaluator.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/digest.h"
#include "common/base/paths.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kLongestText = size_t{1} << 20;

// Handling a value costs about as much as copying this many bytes, whatever its size.
constexpr size_t kWorkPerValue = 48;

size_t Work(const Value& value) { return value.size() + kWorkPerValue * value.count(); }

absl::string_view Describe(Origin origin) {
  if (origin == Origin::kRefName) return "a ref name";
  if (origin == Origin::kEvent) return "text from the event";
  return origin == Origin::kParameter ? "a free-text parameter" : "an upstream job's value";
}

std::string NotText(const Value& value) {
  return absl::StrCat(value.KindName(), " cannot be used as text",
                      value.is_map() ? "; pick one of its properties" : "");
}

// Evaluates what is inside one "${{ }}".
class Evaluator {
 public:
  Evaluator(const Scope& scope, const Location& at, Diagnostics& diagnostics)
      : scope_(scope), at_(at), diagnostics_(diagnostics) {}

  Value Evaluate(const Expression& expression) {
    Value value = Compute(expression);
    return diagnostics_.Spend(Work(value), at_) ? value : Value::Unknown();
  }

 private:
  Value Fail(absl::string_view message) {
    diagnostics_.Add(at_, message);
    return Value::Unknown();
  }

  Value Compute(const Expression& expression) {
    const Operation operation = expression.operation;
    if (operation == Operation::kLiteral) return expression.literal.At(at_);
    if (operation == Operation::kReference) return scope_.look_up(expression.reference, at_);
    if (operation == Operation::kAlways) return Value::Bool(true);
    if (IsStatusFunction(operation)) {
      return scope_.status ? scope_.status(operation) : Value::Unknown();
    }
    if (operation == Operation::kAnd) return And(expression.operands);
    if (operation == Operation::kOr) return Or(expression.operands);
    std::vector<Value> operands;
    operands.reserve(expression.operands.size());
    for (const Expression& operand : expression.operands) {
      operands.push_back(Evaluate(operand).At(at_));
    }
    if (operation == Operation::kList) return Value::List(std::move(operands));
    if (operation == Operation::kDate && operands[0].is_text() &&
        !absl::StrContains(operands[0].text(), '%')) {
      return Fail("date() takes a format first, such as '%Y%m%d'");
    }
    Origin origin = Origin::kAuthor;
    if (operation == Operation::kFormat) {
      for (const Value& operand : operands) origin = Either(origin, operand.origin());
    }
    if (operation == Operation::kDate) origin = operands[0].origin();
    if (std::ranges::any_of(operands, &Value::is_unknown)) return Value::Unknown(origin);
    return Apply(operation, operands).From(origin);
  }

  // Evaluates `&&`. A left side that is returned is null, false or empty, so it carries no
  // outsider's text and counts as the author's.
  Value And(const std::vector<Expression>& sides) {
    const Value left = Evaluate(sides[0]);
    if (!left.truthy()) return left.From(Origin::kAuthor);
    Value right = Evaluate(sides[1]);
    return left.is_unknown() ? Value::Unknown(right.origin()) : right;
  }

  // Evaluates `||`. The left side's origin counts even when it is empty, so that a script is
  // refused on every run and not just on those that have, say, a tag.
  Value Or(const std::vector<Expression>& sides) {
    Value left = Evaluate(sides[0]);
    if (left.truthy() && !left.is_unknown()) return left;
    const Value right = Evaluate(sides[1]);
    const Origin origin = Either(left.origin(), right.origin());
    return left.is_unknown() ? Value::Unknown(origin) : right.From(origin);
  }

  Value Apply(Operation operation, const std::vector<Value>& operands) {
    const Value& first = operands[0];
    if (operation == Operation::kNot) return Value::Bool(!first.truthy());
    if (operation == Operation::kEqual) return Value::Bool(Equal(first, operands[1]));
    if (operation == Operation::kContains && first.is_list()) {
      if (std::ranges::any_of(first.items(), &Value::is_unknown)) return Value::Unknown();
      return Value::Bool(std::ranges::any_of(
          first.items(), [&operands](const Value& item) { return Equal(item, operands[1]); }));
    }
    std::vector<std::string> texts;
    for (const Value& operand : operands) {
      if (!operand.is_scalar()) return Fail(NotText(operand));
      texts.push_back(operand.text());
    }
    return ApplyToText(operation, texts);
  }

  Value ApplyToText(Operation operation, const std::vector<std::string>& texts) {
    switch (operation) {
      case Operation::kContains:
        return Value::Bool(absl::StrContains(texts[0], texts[1]));
      case Operation::kStartsWith:
        return Value::Bool(absl::StartsWith(texts[0], texts[1]));
      case Operation::kEndsWith:
        return Value::Bool(absl::EndsWith(texts[0], texts[1]));
      case Operation::kFormat:
        return Format(texts);
      case Operation::kDate:
        return Date(texts);
      case Operation::kDigest:
        return Digest(texts);
      default:
        return HashFiles(texts);
    }
  }

  Value Format(const std::vector<std::string>& texts) {
    std::string out;
    for (absl::string_view rest = texts[0]; !rest.empty();) {
      if (out.size() > kLongestText) return Fail("format() makes more than 1 MiB of text");
      const char first = rest[0];
      if (absl::ConsumePrefix(&rest, "{{") || absl::ConsumePrefix(&rest, "}}")) {
        out.push_back(first);
      } else if (absl::ConsumePrefix(&rest, "{")) {
        const size_t end = rest.find('}');
        size_t index = 0;
        if (end == absl::string_view::npos || !absl::SimpleAtoi(rest.substr(0, end), &index)) {
          return Fail("format() takes {0}, {1} and so on; write {{ for a brace");
        }
        if (index >= texts.size() - 1) {
          return Fail(absl::StrCat("format() has no argument for {", index, "}"));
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

  Value Date(const std::vector<std::string>& texts) {
    if (texts.size() == 1 && !scope_.date) return Value::Unknown();
    absl::Time time = scope_.date.value_or(absl::Time());
    if (texts.size() == 2) {
      if (texts[1].empty()) return {};
      if (!absl::ParseTime(absl::RFC3339_full, texts[1], &time, nullptr) &&
          !absl::ParseTime("%Y-%m-%d", texts[1], &time, nullptr)) {
        return Fail(absl::StrCat("date(): ", Quote(texts[1]),
                                 " is not a time such as 2025-01-31 or 2025-01-31T08:00:00Z"));
      }
    }
    return Value::Text(absl::FormatTime(texts[0], time, absl::UTCTimeZone()));
  }

  static Value Digest(const std::vector<std::string>& texts) {
    if (texts.size() == 1) return Value::Text(Sha256Hex(texts[0]));
    Sha256 hash;
    for (const std::string& text : texts) hash.UpdateField(text);
    return Value::Text(hash.Finish());
  }

  Value HashFiles(const std::vector<std::string>& patterns) {
    if (const absl::StatusOr<PathFilter> filter = PathFilter::Parse(patterns); !filter.ok()) {
      return Fail(absl::StrCat("hashFiles(): ", filter.status().message()));
    }
    return scope_.hash_files(patterns);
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
    Value value = Evaluator(scope, piece.at, diagnostics).Evaluate(piece.expression);
    if (is_script && value.origin() != Origin::kAuthor) {
      diagnostics.Add(piece.at,
                      absl::StrCat(Quote(piece.source), " holds ", Describe(value.origin()),
                                   ", which an outsider can choose, so it cannot be put in a "
                                   "script; pass it through env and read it there as \"$NAME\""));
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
  }
  return known ? Value::Text(text + parsed.text_after, origin) : Value::Unknown(origin);
}

Value Walk(const Value& value, bool is_script, const Scope& scope, Diagnostics& diagnostics) {
  if (!value.has_templates()) return value;
  if (value.is_template()) {
    return Fill(value.unevaluated(), is_script, scope, diagnostics).At(value.at());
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
  if (!diagnostics.Spend(Work(value), value.at())) return Value::Unknown();
  return Walk(value, /*is_script=*/false, scope, diagnostics);
}

Value EvaluateScript(const Value& value, const Scope& scope, Diagnostics& diagnostics) {
  if (!diagnostics.Spend(Work(value), value.at())) return Value::Unknown();
  return Walk(value, /*is_script=*/true, scope, diagnostics);
}

}  // namespace buildml::pipeline
