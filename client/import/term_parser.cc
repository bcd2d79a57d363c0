#include "client/import/term_parser.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::importer {
namespace {

// Recursive descent, from the loosest operator to the tightest.
class TermParser {
 public:
  TermParser(absl::string_view text, Dialect dialect) : rest_(text), dialect_(dialect) {}

  // Parses an expression and then `end` or, if that is empty, the end of the text.
  absl::StatusOr<Term> ParseUntil(absl::string_view end) {
    ASSIGN_OR_RETURN(Term term, ParseLevel(0));
    if (!Take(end) || (end.empty() && !rest_.empty())) return Unexpected();
    return term;
  }

  absl::string_view rest() const { return rest_; }

 private:
  // The limit on terms bounds the depth of the tree, and so of every recursion over it.
  static constexpr int kMostTerms = 300;
  static constexpr int kLevels = 4;

  bool Take(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    while (dialect_ == Dialect::kBuildkite && absl::StartsWith(rest_, "//")) {
      rest_ = absl::StripLeadingAsciiWhitespace(absl::ClippedSubstr(rest_, rest_.find('\n')));
    }
    return absl::ConsumePrefix(&rest_, token);
  }

  std::string TakeWord(absl::string_view marks) {
    size_t length = 0;
    while (length < rest_.size() && IsMadeOf(rest_.substr(length, 1), marks)) ++length;
    std::string word(rest_.substr(0, length));
    rest_.remove_prefix(length);
    return word;
  }

  absl::Status Unexpected() const {
    constexpr size_t kShown = 30;
    return absl::InvalidArgumentError(rest_.empty()
                                          ? "the expression ends too early"
                                          : "the expression cannot be read at " +
                                                Quote(rest_.substr(0, rest_.find('\n')), kShown));
  }

  absl::Status Count() {
    if (++terms_ <= kMostTerms) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("the expression has more than ", kMostTerms, " terms"));
  }

  std::string TakeOperator(int level) {
    constexpr auto kOperators = std::to_array<std::pair<int, const char*>>(
        {{0, "||"}, {1, "&&"}, {2, "=="}, {2, "!="}, {3, "<="}, {3, ">="}, {3, "<"}, {3, ">"}});
    for (const auto& [own_level, text] : kOperators) {
      if (own_level == level && Take(text)) return text;
    }
    if (dialect_ != Dialect::kBuildkite || level != 2) return "";
    for (const char* text : {"=~", "!~", "includes"}) {
      if (Take(text)) return text;
    }
    return "";
  }

  absl::StatusOr<Term> ParseLevel(int level) {
    if (level == kLevels) return ParseUnary();
    ASSIGN_OR_RETURN(Term left, ParseLevel(level + 1));
    for (std::string text = TakeOperator(level); !text.empty(); text = TakeOperator(level)) {
      ASSIGN_OR_RETURN(Term right, ParseLevel(level + 1));
      left = {.kind = Term::Kind::kOperator,
              .text = text,
              .operands = {std::move(left), std::move(right)}};
    }
    return left;
  }

  absl::StatusOr<Term> ParseUnary() {
    RETURN_IF_ERROR(Count());
    if (Take("!")) {
      ASSIGN_OR_RETURN(Term operand, ParseUnary());
      return Term{.kind = Term::Kind::kNot, .operands = {std::move(operand)}};
    }
    ASSIGN_OR_RETURN(Term term, ParsePrimary());
    while (true) {
      Term key;
      if (Take(".")) {
        key = Text(Take("*") ? "*" : TakeWord("_-"));
        if (key.text.empty()) return Unexpected();
      } else if (Take("[")) {
        ASSIGN_OR_RETURN(key, Take("*") ? Text("*") : ParseLevel(0));
        if (!Take("]")) return Unexpected();
      } else if (term.is(Term::Kind::kReference) && Take("(")) {
        ASSIGN_OR_RETURN(term, ParseCall(term.path));
        continue;
      } else {
        return term;
      }
      if (term.is(Term::Kind::kReference) && key.is(Term::Kind::kText)) {
        term.path.push_back(key.text);
      } else {
        RETURN_IF_ERROR(Count());
        term = {.kind = Term::Kind::kIndex, .operands = {std::move(term), std::move(key)}};
      }
    }
  }

  absl::StatusOr<Term> ParsePrimary() {
    if (Take("(")) return ParseUntil(")");
    if (Take("'")) return ParseQuoted('\'', Term::Kind::kText);
    if (dialect_ == Dialect::kBuildkite && Take("\"")) return ParseQuoted('"', Term::Kind::kText);
    if (dialect_ == Dialect::kBuildkite && Take("/")) return ParseQuoted('/', Term::Kind::kRegex);
    const absl::string_view digits = absl::StripPrefix(rest_, "-");
    if (!digits.empty() && absl::ascii_isdigit(digits[0])) {
      return Term{.kind = Term::Kind::kNumber, .text = TakeWord(".-")};
    }
    const std::string name = TakeWord("_-");
    if (name.empty()) return Unexpected();
    if (name == "null") return Term();
    if (name == "true" || name == "false") return Bool(name == "true");
    return Reference({name}, Term::kAnything);
  }

  absl::StatusOr<Term> ParseQuoted(char quote, Term::Kind kind) {
    Term term{.kind = kind};
    while (!rest_.empty()) {
      const char next = rest_[0];
      const bool escapes =
          rest_.size() > 1 &&
          (dialect_ == Dialect::kGitHub ? next == quote && rest_[1] == quote : next == '\\');
      if (escapes && kind == Term::Kind::kRegex) term.text.push_back(next);
      if (escapes || next != quote) term.text.push_back(rest_[escapes ? 1 : 0]);
      rest_.remove_prefix(escapes ? 2 : 1);
      if (!escapes && next == quote) return term;
    }
    return absl::InvalidArgumentError("a quote in the expression is never closed");
  }

  absl::StatusOr<Term> ParseCall(const std::vector<std::string>& name) {
    Term call{.kind = Term::Kind::kCall};
    for (const std::string& part : name)
      absl::StrAppend(&call.text, call.text.empty() ? "" : ".", part);
    while (!Take(")")) {
      if (!call.operands.empty() && !Take(",")) return Unexpected();
      ASSIGN_OR_RETURN(Term argument, ParseLevel(0));
      call.operands.push_back(std::move(argument));
    }
    return call;
  }

  absl::string_view rest_;
  const Dialect dialect_;
  int terms_ = 0;
};

}  // namespace

absl::StatusOr<Term> ParseTerm(absl::string_view text, Dialect dialect) {
  return TermParser(text, dialect).ParseUntil("");
}

absl::StatusOr<Term> ParseTemplate(absl::string_view text) {
  constexpr absl::string_view kStart = "${{";
  std::vector<Term> parts;
  while (!text.empty()) {
    const size_t start = std::min(text.find(kStart), text.size());
    if (start > 0) parts.push_back(Text(text.substr(0, start)));
    if (start == text.size()) break;
    TermParser parser(text.substr(start + kStart.size()), Dialect::kGitHub);
    ASSIGN_OR_RETURN(Term term, parser.ParseUntil("}}"));
    parts.push_back(std::move(term));
    text = parser.rest();
  }
  if (parts.size() == 1) return parts[0];
  return Term{.kind = Term::Kind::kConcat, .operands = std::move(parts)};
}

}  // namespace buildml::importer
