#include "common/pipeline/expression.h"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/odd_characters.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::pipeline {
namespace {

// The limit on terms bounds the depth of the tree, and so of every recursion over it.
constexpr int kMostTerms = 300;
// FillIn adds brackets and calls of fromJSON, and joins a template's expressions into one.
constexpr int kMostFilledInTerms = 3 * kMostTerms;
constexpr size_t kLongestShown = 40;

struct ContextSyntax {
  absl::string_view name;
  absl::string_view properties;  // Separated by spaces; empty if the pipeline chooses the names.
};

// The syntax of each context, in the order of the enum Context.
constexpr std::array<ContextSyntax, 10> kContexts = {{
    {"matrix", ""},
    {"params", ""},
    {"needs", ""},
    {"event",
     "name number fork actor labels action base_ref head_ref title before cron type pipeline state "
     "url head_sha base_sha prerelease release_id upload_url values"},
    {"job", "name"},
    {"run", "id number attempt url date"},
    {"git", "commit commit_time ref branch tag parent merge_base branch_slug describe"},
    {"steps", ""},
    {"env", ""},
    {"secrets", ""},
}};

struct FunctionSyntax {
  absl::string_view name;
  Operation operation;
  size_t fewest;
  size_t most;
  absl::string_view usage;
};

constexpr std::array<FunctionSyntax, 12> kFunctions = {{
    {"format", Operation::kFormat, 1, kMostTerms, "format('{0}-{1}', A, B)"},
    {"contains", Operation::kContains, 2, 2, "contains(TEXT_OR_LIST, PART)"},
    {"startsWith", Operation::kStartsWith, 2, 2, "startsWith(TEXT, PREFIX)"},
    {"endsWith", Operation::kEndsWith, 2, 2, "endsWith(TEXT, SUFFIX)"},
    {"date", Operation::kDate, 1, 2, "date('%Y%m%d') or date('%Y%m%d', TIME)"},
    {"digest", Operation::kDigest, 1, kMostTerms, "digest(TEXT, ...)"},
    {"hashFiles", Operation::kHashFiles, 1, kMostTerms, "hashFiles(PATTERN, ...)"},
    {"join", Operation::kJoin, 1, 2, "join(LIST) or join(LIST, SEPARATOR)"},
    {"replace", Operation::kReplace, 3, 3, "replace(TEXT, PART, REPLACEMENT)"},
    {"fromJSON", Operation::kFromJson, 1, 1, "fromJSON(TEXT)"},
    {"toJSON", Operation::kToJson, 1, 1, "toJSON(VALUE)"},
    {"case", Operation::kCase, 3, kMostTerms, "case(CONDITION, VALUE, ..., DEFAULT)"},
}};

constexpr std::array<FunctionSyntax, 4> kStatusFunctions = {{
    {"always", Operation::kAlways, 0, 0, "always()"},
    {"success", Operation::kSuccess, 0, 0, "success()"},
    {"failure", Operation::kFailure, 0, 0, "failure()"},
    {"cancelled", Operation::kCancelled, 0, 0, "cancelled()"},
}};

// The operators that order their sides. A sign comes before any that it starts with.
constexpr std::array<std::pair<absl::string_view, Operation>, 4> kOrderings = {{
    {"<=", Operation::kAtMost},
    {"<", Operation::kLess},
    {">=", Operation::kAtLeast},
    {">", Operation::kGreater},
}};

// The function or status function that `matches`, or null.
template <typename Predicate>
const FunctionSyntax* FindFunction(Predicate matches) {
  const auto* found = std::ranges::find_if(kFunctions, matches);
  if (found != kFunctions.end()) return found;
  found = std::ranges::find_if(kStatusFunctions, matches);
  return found == kStatusFunctions.end() ? nullptr : found;
}

template <typename... Parts>
absl::Status Wrong(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <typename Table>
std::vector<std::string> Names(const Table& table) {
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const auto& row : table) names.emplace_back(row.name);
  return names;
}

std::string SuggestOrList(absl::string_view word, const std::vector<std::string>& names) {
  const std::string suggestion = DidYouMean(word, names);
  return suggestion.empty() ? absl::StrCat("; use one of ", absl::StrJoin(names, ", "))
                            : suggestion;
}

std::string ContextHint(absl::string_view name) {
  if (name == "github") return "; use git, run or event";
  if (name == "inputs") return "; use params";
  if (name == "jobs") return "; use needs";
  return SuggestOrList(name, Names(kContexts));
}

absl::Status CheckPath(const Reference& reference) {
  const std::vector<std::string>& path = reference.path;
  const ContextSyntax& context = kContexts[static_cast<size_t>(reference.context)];
  if (reference.context == Context::kMatrix || reference.is_partial()) return absl::OkStatus();
  if (reference.context == Context::kSteps) {
    if ((path.size() == 2 && (path[1] == "outcome" || path[1] == "conclusion")) ||
        (path.size() == 3 && path[1] == "outputs")) {
      return absl::OkStatus();
    }
    return Wrong(Quote(reference.Spelling()),
                 " is not a value; write steps.ID.outputs.NAME, steps.ID.outcome or "
                 "steps.ID.conclusion");
  }
  if (path.empty())
    return Wrong("\"", context.name, "\" needs a property: ", context.name, ".NAME");
  if (reference.context == Context::kNeeds) {
    if ((path.size() == 2 && (path[1] == "result" || path[1] == "image" || path[1] == "images")) ||
        (path.size() == 3 && (path[1] == "outputs" || path[1] == "images"))) {
      return absl::OkStatus();
    }
    return Wrong(Quote(reference.Spelling()),
                 " is not a value; write needs.JOB.outputs.NAME, needs.JOB.images.NAME, "
                 "needs.JOB.image or needs.JOB.result");
  }
  if (reference.context == Context::kEvent && path[0] == "values") {
    if (path.size() == 2) return absl::OkStatus();
    return Wrong(Quote(reference.Spelling()), " is not a value; write event.values.NAME");
  }
  if (!context.properties.empty()) {
    const std::vector<std::string> known = absl::StrSplit(context.properties, ' ');
    if (std::ranges::find(known, path[0]) == known.end()) {
      return Wrong(context.name, " has no property ", Quote(path[0]),
                   SuggestOrList(path[0], known));
    }
  }
  if (path.size() > 1) return Wrong(reference.Spelling(1), " has no property ", Quote(path[1]));
  return absl::OkStatus();
}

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
  explicit Parser(absl::string_view text, int most_terms = kMostTerms)
      : rest_(text), most_terms_(most_terms) {}

  // Parses an expression and then the token `end` or, if that is empty, the end of the text.
  absl::StatusOr<Expression> ParseUntil(absl::string_view end) {
    ASSIGN_OR_RETURN(Expression expression, ParseOr());
    if (!Take(end) || (end.empty() && !rest_.empty())) {
      return Expected(end.empty() ? "an operator" : "an operator or \"}}\"");
    }
    return expression;
  }

  absl::string_view rest() const { return rest_; }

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
    const FunctionSyntax* function = FindFunction(
        [name](const FunctionSyntax& row) { return absl::EqualsIgnoreCase(row.name, name); });
    if (function == nullptr) {
      std::vector<std::string> names = Names(kFunctions);
      for (const FunctionSyntax& status : kStatusFunctions) names.emplace_back(status.name);
      return Wrong("unknown function ", Quote(name), SuggestOrList(name, names));
    }
    ASSIGN_OR_RETURN(Expression call, ParseOperands(function->operation, ")"));
    const size_t given = call.operands.size();
    if (given < function->fewest || given > function->most ||
        (call.operation == Operation::kCase && given % 2 == 0)) {
      return Wrong("wrong number of arguments; write ", function->usage);
    }
    return call;
  }

  absl::StatusOr<Expression> ParseReference(absl::string_view name) {
    const auto* context = std::ranges::find(kContexts, name, &ContextSyntax::name);
    if (context == kContexts.end()) {
      return Wrong("unknown context ", Quote(name), ContextHint(name));
    }
    Reference reference{.context = static_cast<Context>(context - kContexts.begin())};
    while (std::optional<std::string> part = TakePathPart()) {
      reference.path.push_back(*std::move(part));
    }
    if (absl::StartsWith(rest_, ".") && !absl::StartsWith(rest_, ".*")) {
      rest_.remove_prefix(1);
      return Expected("a name");
    }
    RETURN_IF_ERROR(CheckPath(reference));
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

std::string Reference::Spelling(size_t length) const {
  std::string spelling(kContexts[static_cast<size_t>(context)].name);
  for (size_t i = 0; i < std::min(length, path.size()); ++i) {
    absl::StrAppend(&spelling, ".", path[i]);
  }
  return spelling;
}

bool Reference::is_partial() const {
  if (context == Context::kParams) return path.empty();
  if (context == Context::kEvent) return path.size() == 1 && path[0] == "values";
  return context == Context::kNeeds &&
         (path.size() < 2 || (path.size() == 2 && path[1] == "outputs"));
}

absl::Status Reference::Check() const { return CheckPath(*this); }

absl::string_view NameOf(Operation operation) {
  if (operation == Operation::kAnd) return "&&";
  if (operation == Operation::kOr) return "||";
  if (operation == Operation::kEqual) return "==";
  for (const auto& [sign, ordering] : kOrderings) {
    if (ordering == operation) return sign;
  }
  const FunctionSyntax* function =
      FindFunction([operation](const FunctionSyntax& row) { return row.operation == operation; });
  return function == nullptr ? "" : function->name;
}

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
    Parser parser(inside);
    absl::StatusOr<Expression> expression = parser.ParseUntil("}}");
    const absl::string_view taken = inside.substr(0, inside.size() - parser.rest().size());
    if (expression.ok()) {
      const absl::string_view source = absl::StripAsciiWhitespace(absl::StripSuffix(taken, "}}"));
      parsed->pieces.push_back(
          {std::string(rest.substr(0, start)), *std::move(expression), std::string(source), here});
    } else {
      diagnostics.Add(here, expression.status().message());
      failed = true;
    }
    index += 1 + CountStarts(taken);
    rest = parser.rest();
  }
  if (failed) return Value::Unknown().At(at);
  parsed->text_after = std::string(rest);
  return Value::Unevaluated(std::move(parsed), text.size()).At(at);
}

Value ParseCondition(const Value& value, Diagnostics& diagnostics) {
  if (value.is_null()) return Value::Bool(true);
  if (value.is_bool() || value.is_unknown()) return value;
  if (value.is_text()) {
    absl::StatusOr<Expression> expression = Parser(value.text()).ParseUntil("");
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
  absl::StatusOr<Expression> expression = Parser(text, kMostFilledInTerms).ParseUntil("");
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

bool IsStatusFunction(Operation operation) {
  return std::ranges::count(kStatusFunctions, operation, &FunctionSyntax::operation) > 0;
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
  piece.expression = Apply(Operation::kAnd, success, std::move(piece.expression));
  return WholeTemplate(std::move(piece), condition);
}

void ForEachExpression(const Value& value,
                       const std::function<void(const Expression&, const Location&)>& visit) {
  if (!value.has_templates()) return;
  for (const Value& item : value.items()) ForEachExpression(item, visit);
  for (const Value::Member& member : value.members()) ForEachExpression(member.value, visit);
  if (!value.is_template()) return;
  for (const Template::Piece& piece : value.unevaluated().pieces) {
    Visit(piece.expression, piece.at, visit);
  }
}

}  // namespace buildml::pipeline
