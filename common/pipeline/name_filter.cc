#include "common/pipeline/name_filter.h"

#include <re2/re2.h>

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/diagnostics.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kLongestNamePattern = 1024;
constexpr int64_t kPatternMemory = int64_t{512} << 10;

// The regular expression for one byte. Patterns match bytes, because a name in git need not be
// UTF-8.
std::string ByteExpression(char c) {
  return absl::StrCat("\\x", absl::Hex(static_cast<unsigned char>(c), absl::kZeroPad2));
}

bool IsCharacterRange(char from, char to) {
  const auto both = [from, to](char least, char most) { return least <= from && to <= most; };
  return from <= to && (both('a', 'z') || both('A', 'Z') || both('0', '9'));
}

// Consumes a character class from after its "[" through its "]", and returns it as a regular
// expression.
absl::StatusOr<std::string> TakeClass(absl::string_view& rest) {
  const size_t end = rest.find(']');
  if (end == absl::string_view::npos || end == 0) {
    return absl::InvalidArgumentError(R"("[" needs characters and a "]"; write "\[" for itself)");
  }
  const absl::string_view listed = rest.substr(0, end);
  rest.remove_prefix(end + 1);
  if (listed[0] == '!' || listed[0] == '^') {
    return absl::InvalidArgumentError(R"("[…]" cannot be negated; add a pattern with "!")");
  }
  std::string out = "[";
  for (size_t i = 0; i < listed.size(); ++i) {
    if (!absl::ascii_isascii(listed[i])) {
      return absl::InvalidArgumentError(R"("[…]" holds only ASCII characters)");
    }
    out += ByteExpression(listed[i]);
    if (i + 2 >= listed.size() || listed[i + 1] != '-') continue;
    if (!IsCharacterRange(listed[i], listed[i + 2])) {
      return absl::InvalidArgumentError("a range goes upward within a-z, A-Z or 0-9");
    }
    absl::StrAppend(&out, "-", ByteExpression(listed[i + 2]));
    i += 2;
  }
  return out + "]";
}

// Consumes one character or class, and returns it as a regular expression.
absl::StatusOr<std::string> TakeAtom(absl::string_view& rest) {
  if (absl::ConsumePrefix(&rest, "[")) return TakeClass(rest);
  if (rest[0] == '+' || rest[0] == '?') {
    return absl::InvalidArgumentError(
        R"("+" and "?" repeat the character or class before them; write "\+" or "\?" for itself)");
  }
  if (absl::ConsumePrefix(&rest, "\\") && rest.empty()) {
    return absl::InvalidArgumentError("it ends in a backslash");
  }
  std::string out = "(?:";
  do {
    out += ByteExpression(rest[0]);
    rest.remove_prefix(1);
  } while (!rest.empty() && (static_cast<unsigned char>(rest[0]) & 0xC0U) == 0x80U);
  return out + ")";
}

absl::StatusOr<std::string> ToExpression(const absl::string_view pattern) {
  if (pattern.empty() || pattern.size() > kLongestNamePattern) {
    return absl::InvalidArgumentError(
        absl::StrCat("it needs 1 to ", kLongestNamePattern, " bytes"));
  }
  std::string out;
  for (absl::string_view rest = pattern; !rest.empty();) {
    const size_t done = pattern.size() - rest.size();
    if ((done == 0 || pattern[done - 1] == '/') && absl::ConsumePrefix(&rest, "**/")) {
      out += "(?:.*/)?";
    } else if (absl::ConsumePrefix(&rest, "**")) {
      out += ".*";
    } else if (absl::ConsumePrefix(&rest, "*")) {
      out += "[^/]*";
    } else {
      ASSIGN_OR_RETURN(const std::string atom, TakeAtom(rest));
      out += atom;
      if (absl::StartsWith(rest, "+") || absl::StartsWith(rest, "?")) {
        out += rest[0];
        rest.remove_prefix(1);
      }
    }
  }
  return out;
}

}  // namespace

absl::StatusOr<NamePattern> NamePattern::Parse(absl::string_view text) {
  const std::string context = Quote(text) + " is not a pattern";
  NamePattern pattern;
  pattern.excludes_ = absl::ConsumePrefix(&text, "!");
  const absl::StatusOr<std::string> expression = ToExpression(text);
  RETURN_IF_ERROR(Annotate(expression.status(), context));
  pattern.expression_ = *expression;
  if (pattern.Compile()->ok()) return pattern;
  return absl::InvalidArgumentError(context + ": it is too complex");
}

std::unique_ptr<const RE2> NamePattern::Compile() const {
  RE2::Options options(RE2::Latin1);
  options.set_dot_nl(true);
  options.set_log_errors(false);
  options.set_max_mem(kPatternMemory);
  return std::make_unique<const RE2>(expression_, options);
}

bool NamePattern::Matches(absl::string_view name) const {
  return RE2::FullMatch({name.data(), name.size()}, *Compile());
}

bool NameFilter::PassesAny(const std::vector<std::string>& names) const {
  std::vector<std::unique_ptr<const RE2>> compiled(patterns.size());
  for (const std::string& name : names) {
    bool listed = false;
    for (size_t i = 0; i < patterns.size(); ++i) {
      if (listed != patterns[i].excludes()) continue;
      WorkBudget::Checkpoint();
      if (compiled[i] == nullptr) compiled[i] = patterns[i].Compile();
      if (RE2::FullMatch(name, *compiled[i])) listed = !listed;
    }
    if (listed != ignores) return true;
  }
  return false;
}

}  // namespace buildml::pipeline
