#include "common/pipeline/expression_parser.h"

#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/odd_characters.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kLongestShown = 40;

Expression Literal(Value value) { return {.literal = std::move(value)}; }

template <typename... Operands>
Expression Apply(Operation operation, Operands... operands) {
  Expression expression{.operation = operation};
  (expression.operands.push_back(std::move(operands)), ...);
  return expression;
}

// Recursive descent, from the loosest operator to the tightest.
class Parser {
 public:
  Parser(absl::string_view text, int most_terms) : rest_(text), most_terms_(most_terms) {}

  absl::StatusOr<Expression> ParseUntil(absl::string_view end) {
    ASSIGN_OR_RETURN(Expression expression, ParseOr());
    if (!Take(end) || (end.empty() && !rest_.empty())) {
      return Expected(end.empty() ? "an operator" : "an operator or \"}}\"");
    }
    return expression;
  }

  absl::string_view rest() const { return rest_; }
  int terms() const { return terms_; }

 private:
  bool Take(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  absl::string_view TakeWord(absl::string_view punctuation) {
    size_t length = 0;
    while (length < rest_.size() &&
           (absl::ascii_isalnum(rest_[length]) || absl::StrContains(punctuation, rest_[length]))) {
      ++length;
    }
    const absl::string_view word = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return word;
  }

  absl::Status Expected(absl::string_view what) const {
    if (rest_.empty()) return Wrong("expected ", what, ", but the expression ends");
    if (absl::ascii_isspace(rest_[0])) return Wrong("expected ", what, ", found a space");
    const absl::string_view next = rest_.substr(0, kLongestShown);
    if (const auto odd = FindOddCharacter(next); odd && odd->offset == 0) {
      return Wrong("expected ", what, ", found ", odd->name, "; ", odd->HowToRetype());
    }
    const absl::string_view found = next.substr(0, next.find_first_of(" \n"));
    absl::string_view hint;
    if (found.find_first_of("=+*/&|") == 0) {
      hint = "; the operators are ==, !=, <, <=, >, >=, &&, || and !";
    }
    if (found.find_first_of("<>") == 0) hint = "; join two comparisons with &&";
    if (absl::StartsWith(found, "\"")) hint = "; text goes in single quotes";
    if (!absl::ascii_isascii(found[0])) hint = "; its first character is not ASCII, so retype it";
    return Wrong("expected ", what, ", found ", Quote(found), hint);
  }

  absl::StatusOr<Expression> ParseOr() {
    ASSIGN_OR_RETURN(Expression left, ParseAnd());
    while (Take("||")) {
      ASSIGN_OR_RETURN(Expression right, ParseAnd());
      left = Apply(Operation::kOr, std::move(left), std::move(right));
    }
    return left;
  }

  absl::StatusOr<Expression> ParseAnd() {
    ASSIGN_OR_RETURN(Expression left, ParseComparison());
    while (Take("&&")) {
      ASSIGN_OR_RETURN(Expression right, ParseComparison());
      left = Apply(Operation::kAnd, std::move(left), std::move(right));
    }
    return left;
  }

  absl::StatusOr<Expression> ParseComparison() {
    ASSIGN_OR_RETURN(Expression left, ParseOrdering());
    const bool equal = Take("==");
    if (!equal && !Take("!=")) return left;
    ASSIGN_OR_RETURN(Expression right, ParseOrdering());
    Expression comparison = Apply(Operation::kEqual, std::move(left), std::move(right));
    if (equal) return comparison;
    return Apply(Operation::kNot, std::move(comparison));
  }

  absl::StatusOr<Expression> ParseOrdering() {
    ASSIGN_OR_RETURN(Expression left, ParseTerm());
    for (const auto& ordering : kOrderings) {
      if (!Take(ordering.first)) continue;
      ASSIGN_OR_RETURN(Expression right, ParseTerm());
      return Apply(ordering.second, std::move(left), std::move(right));
    }
    return left;
  }

  absl::Status CountTerm() {
    if (++terms_ <= most_terms_) return absl::OkStatus();
    return Wrong("an expression has more than ", most_terms_, " terms");
  }

  absl::StatusOr<Expression> ParseTerm() {
    RETURN_IF_ERROR(CountTerm());
    if (Take("!")) {
      ASSIGN_OR_RETURN(Expression operand, ParseTerm());
      return Apply(Operation::kNot, std::move(operand));
    }
    ASSIGN_OR_RETURN(Expression term, ParseValue());
    return ParseSelections(std::move(term));
  }

  // Parses each `.name`, `[key]`, `.*` and `[*]` after `term`.
  absl::StatusOr<Expression> ParseSelections(Expression term) {
    while (true) {
      const bool dot = Take(".");
      if (!dot && !Take("[")) return term;
      if (dot ? absl::ConsumePrefix(&rest_, "*") : Take("*")) {
        RETURN_IF_ERROR(CountTerm());
        term = Apply(Operation::kFilter, std::move(term));
      } else if (dot) {
        RETURN_IF_ERROR(CountTerm());
        const std::string name(TakeWord("_-"));
        if (name.empty()) return Expected("a name");
        term = Apply(Operation::kIndex, std::move(term), Literal(Value::Text(name)));
      } else {
        ASSIGN_OR_RETURN(Expression key, ParseOr());
        term = Apply(Operation::kIndex, std::move(term), std::move(key));
      }
      if (!dot && !Take("]")) return Expected("\"]\"");
    }
  }

  absl::StatusOr<Expression> ParseValue() {
    if (Take("(")) {
      ASSIGN_OR_RETURN(Expression inner, ParseOr());
      if (!Take(")")) return Expected("\")\"");
      return inner;
    }
    if (Take("[")) return ParseOperands(Operation::kList, "]");
    if (Take("'")) {
      ASSIGN_OR_RETURN(std::string text, ParseRestOfText());
      return Literal(Value::Text(std::move(text)));
    }
    const absl::string_view unsigned_rest = absl::StripPrefix(rest_, "-");
    if (!unsigned_rest.empty() && absl::ascii_isdigit(unsigned_rest[0])) {
      return Literal(Value::Unquoted(std::string(TakeWord(".-"))));
    }
    const absl::string_view name = TakeWord("_");
    if (name.empty()) return Expected("a value");
    if (name == "null") return Literal(Value());
    if (name == "true" || name == "false") return Literal(Value::Bool(name == "true"));
    return Take("(") ? ParseCall(name) : ParseReference(name);
  }

  absl::StatusOr<std::string> ParseRestOfText() {
    std::string text;
    while (true) {
      const size_t quote = rest_.find('\'');
      if (quote == absl::string_view::npos) return Wrong("a ' in an expression is never closed");
      absl::StrAppend(&text, rest_.substr(0, quote));
      rest_.remove_prefix(quote + 1);
      if (!absl::ConsumePrefix(&rest_, "'")) return text;
      text.push_back('\'');
    }
  }

  absl::StatusOr<Expression> ParseOperands(Operation operation, absl::string_view end) {
    Expression expression{.operation = operation};
    while (!Take(end)) {
      if (!expression.operands.empty() && !Take(",")) {
        return Expected(absl::StrCat("\",\" or \"", end, "\""));
      }
      ASSIGN_OR_RETURN(Expression operand, ParseOr());
      expression.operands.push_back(std::move(operand));
    }
    return expression;
  }

  absl::StatusOr<Expression> ParseCall(absl::string_view name) {
    ASSIGN_OR_RETURN(const FunctionSyntax* const function, FunctionNamed(name));
    ASSIGN_OR_RETURN(Expression call, ParseOperands(function->operation, ")"));
    const size_t given = call.operands.size();
    if (given < function->fewest || given > function->most ||
        (call.operation == Operation::kCase && given % 2 == 0)) {
      return Wrong("wrong number of arguments; write ", function->usage);
    }
    return call;
  }

  absl::StatusOr<Expression> ParseReference(absl::string_view name) {
    Reference reference;
    ASSIGN_OR_RETURN(reference.context, ContextNamed(name));
    while (std::optional<std::string> part = TakePathPart()) {
      reference.path.push_back(*std::move(part));
    }
    if (absl::StartsWith(rest_, ".") && !absl::StartsWith(rest_, ".*")) {
      rest_.remove_prefix(1);
      return Expected("a name");
    }
    RETURN_IF_ERROR(reference.Check());
    const Operation operation =
        reference.is_partial() ? Operation::kPartialReference : Operation::kReference;
    return Expression{.operation = operation, .reference = std::move(reference)};
  }

  // Takes `.name` or `['name']` and gives the name. Anything else is left where it is.
  std::optional<std::string> TakePathPart() {
    const absl::string_view start = absl::StripLeadingAsciiWhitespace(rest_);
    if (Take(".")) {
      if (const absl::string_view name = TakeWord("_-"); !name.empty()) return std::string(name);
    } else if (Take("[") && Take("'")) {
      absl::StatusOr<std::string> name = ParseRestOfText();
      if (name.ok() && Take("]")) return *std::move(name);
    }
    rest_ = start;
    return std::nullopt;
  }

  absl::string_view rest_;
  int most_terms_;
  int terms_ = 0;
};

}  // namespace

ParsedExpression ParseExpression(absl::string_view text, absl::string_view end, int most_terms) {
  Parser parser(text, most_terms);
  absl::StatusOr<Expression> expression = parser.ParseUntil(end);
  return {std::move(expression), parser.rest(), parser.terms()};
}

}  // namespace buildml::pipeline
