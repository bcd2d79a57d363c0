#include "common/wheel/requirement.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/wheel/name.h"
#include "common/wheel/pattern.h"

namespace buildml::wheel {
namespace {

constexpr int kDeepestMarker = 50;

const Pattern kHugeNumber(R"([^+]*[1-9]\d{19}.*)");
const Pattern kIdentifier(R"([A-Za-z0-9]([\w.-]*[A-Za-z0-9])?)");
const Pattern kArchiveName(R"(.*\.(whl|zip|tgz|tar|tar\.gz))");
const Pattern kRelease(R"([vV]?(\d+!)?\d+(\.\d+)*)");
const Pattern kTwoPartVersion(R"([vV]?(\d+!)?\d+\.\d.*)");
// The groups are the scheme, the port and the path.
const Pattern kRequirementUrl(
    R"(((?:git\+)?(?:https?|file)|git\+ssh):)"
    R"((?://(?:[^/?#@]*@)?(?:[\w.-]*|\[[0-9a-fA-F:]+\])(?::(\d*))?)(/[^?#]*)(?:[?#].*)?)");
// The URL paths from which uv can tell what it will get: an archive or a git repository by its
// extension, or a local folder by having none.
const Pattern kArchivePath(R"(.*\.(whl|zip|tgz|tar\.gz|git))");
const Pattern kFolderPath(R"(.*/\.?[^./]*/?)");
const Pattern kVersionVariable(R"(python_(full_)?version|implementation_version|platform_release)");
const Pattern kTextVariable(
    R"(os[._]name|sys[._]platform|platform_system|platform[._](version|machine))"
    R"(|(platform[._])?python_implementation|implementation_name|extra)");

template <typename... Parts>
absl::Status Wrong(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status Expected(absl::string_view what, absl::string_view rest) {
  return Wrong("expected ", what, rest.empty() ? " at the end" : " at " + Quote(rest, 30));
}

// Trims spaces and tabs, which installers allow between the parts of a requirement, but not line
// breaks.
absl::string_view TrimBlanks(absl::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

// Takes the text before the first of `stops`, or all of it.
absl::string_view TakeUntil(absl::string_view stops, absl::string_view& text) {
  const absl::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

absl::Status CheckSpecifier(absl::string_view text) {
  const absl::string_view comparison = text.substr(0, text.find_first_not_of("<>=!~"));
  const bool is_equality = comparison == "==" || comparison == "!=";
  if (!is_equality && comparison != "<" && comparison != "<=" && comparison != ">" &&
      comparison != ">=" && comparison != "~=" && comparison != "===") {
    return Expected("a comparison such as >= or ==", text);
  }
  absl::string_view spelled = TrimBlanks(text.substr(comparison.size()));
  if (absl::ConsumeSuffix(&spelled, ".*")) {
    if (!is_equality) return Wrong("only == and != take a version that ends in .*");
    if (!kRelease.Matches(spelled)) return Wrong("only numbers may come before .*");
  }
  if (!IsMadeOf(spelled, ".-_+!") || HasHugeNumber(spelled)) {
    return Wrong(Quote(spelled), " is not a valid version");
  }
  ASSIGN_OR_RETURN(const Version version, Version::Parse(spelled));
  if (version.is_local() && !is_equality && comparison != "===") {
    return Wrong("only == and != take a local version");
  }
  if (comparison == "~=" && !kTwoPartVersion.Matches(spelled)) {
    return Wrong("~= needs a version of two numbers or more");
  }
  return absl::OkStatus();
}

// Checks an environment marker: the condition after a requirement's ";".
class MarkerChecker {
 public:
  explicit MarkerChecker(absl::string_view text) : rest_(TrimBlanks(text)) {}

  absl::Status Check() {
    RETURN_IF_ERROR(Expression(0));
    return rest_.empty() ? absl::OkStatus() : Expected("\"and\" or \"or\"", rest_);
  }

 private:
  struct Operand {
    absl::string_view text;
    bool is_variable = false;
  };

  bool Take(absl::string_view mark) {
    if (!absl::ConsumePrefix(&rest_, mark)) return false;
    rest_ = TrimBlanks(rest_);
    return true;
  }

  bool TakeWord(absl::string_view word, absl::string_view followers) {
    return rest_.find_first_of(followers) == word.size() && Take(word);
  }

  bool TakeOperator() {
    for (const absl::string_view mark : {"==", "!=", "<=", ">=", "<", ">"}) {
      if (Take(mark)) return true;
    }
    TakeWord("not", " \t");
    return TakeWord("in", " \t'\"");
  }

  absl::Status Expression(int depth) {
    if (depth > kDeepestMarker) return Wrong("the marker has too many parentheses");
    do {
      if (!Take("(")) {
        RETURN_IF_ERROR(Comparison());
        continue;
      }
      RETURN_IF_ERROR(Expression(depth + 1));
      if (!Take(")")) return Expected("\")\"", rest_);
    } while (TakeWord("and", " \t") || TakeWord("or", " \t"));
    return absl::OkStatus();
  }

  absl::StatusOr<Operand> TakeOperand() {
    const absl::string_view start = rest_;
    Operand operand;
    if (absl::StartsWith(rest_, "\"") || absl::StartsWith(rest_, "'")) {
      const absl::string_view quote = rest_.substr(0, 1);
      rest_.remove_prefix(1);
      operand.text = TakeUntil(quote, rest_);
      if (!Take(quote)) return Expected("a closing quote", rest_);
      // Refuses escapes and control characters, because pip reads the string as a Python literal.
      if (absl::StrContains(operand.text, '\\') || Printable(operand.text) != operand.text) {
        return Expected("a string with no backslash or control character", start);
      }
      return operand;
    }
    operand = {.text = TakeUntil(" \t<>=!~)", rest_), .is_variable = true};
    rest_ = TrimBlanks(rest_);
    if (kVersionVariable.Matches(operand.text) || kTextVariable.Matches(operand.text)) {
      return operand;
    }
    return Expected("a quoted string, or a variable such as python_version,", start);
  }

  absl::Status Comparison() {
    ASSIGN_OR_RETURN(const Operand left, TakeOperand());
    const bool is_compatible = Take("~=");
    if (!is_compatible && !TakeOperator())
      return Expected("a comparison such as == or \"in\"", rest_);
    ASSIGN_OR_RETURN(const Operand right, TakeOperand());
    if (!left.is_variable && !right.is_variable) return Wrong("the marker compares two strings");
    if (!is_compatible) return absl::OkStatus();
    if (left.is_variable == right.is_variable ||
        !kVersionVariable.Matches(left.is_variable ? left.text : right.text)) {
      return Wrong("~= compares only a version variable with a version");
    }
    return CheckSpecifier(absl::StrCat("~=", left.is_variable ? right.text : left.text));
  }

  absl::string_view rest_;
};

absl::Status TakeExtras(absl::string_view& text) {
  if (!absl::ConsumePrefix(&text, "[")) return absl::OkStatus();
  const absl::string_view extras = TrimBlanks(TakeUntil("]", text));
  if (!absl::ConsumePrefix(&text, "]")) return Expected("\"]\"", text);
  if (extras.empty()) return absl::OkStatus();
  for (const absl::string_view extra : absl::StrSplit(extras, ',')) {
    if (!kIdentifier.Matches(TrimBlanks(extra))) return Expected("the name of an extra", extra);
  }
  return absl::OkStatus();
}

bool IsRequirementUrl(absl::string_view url) {
  std::string scheme;
  std::string port;
  std::string path;
  if (!std::all_of(url.begin(), url.end(), absl::ascii_isgraph) || absl::EndsWith(url, ";") ||
      !kRequirementUrl.Matches(url, &scheme, &port, &path)) {
    return false;
  }
  if (int number = 0; !port.empty() && (!absl::SimpleAtoi(port, &number) || number > 0xFFFF)) {
    return false;
  }
  return scheme.starts_with("git+") || kArchivePath.Matches(path) ||
         (scheme == "file" && kFolderPath.Matches(path));
}

absl::Status TakeUrl(absl::string_view& text) {
  text = TrimBlanks(text);
  const absl::string_view url = TakeUntil(" \t", text);
  if (!IsRequirementUrl(url)) {
    return Expected("the URL of a wheel, a source archive or a git repository", url);
  }
  return absl::OkStatus();
}

absl::Status TakeSpecifiers(absl::string_view& text) {
  if (!absl::ConsumePrefix(&text, "(")) return CheckSpecifiers(TakeUntil(";", text));
  const absl::string_view inside = TrimBlanks(TakeUntil(")", text));
  if (inside.empty()) return Expected("a version", text);
  if (!absl::ConsumePrefix(&text, ")")) return Expected("\")\"", text);
  return CheckSpecifiers(inside);
}

}  // namespace

bool HasHugeNumber(absl::string_view text) { return kHugeNumber.Matches(text); }

absl::Status CheckSpecifiers(absl::string_view text) {
  text = TrimBlanks(text);
  if (text.empty()) return absl::OkStatus();
  for (const absl::string_view one : absl::StrSplit(absl::StripSuffix(text, ","), ',')) {
    RETURN_IF_ERROR(CheckSpecifier(TrimBlanks(one)));
  }
  return absl::OkStatus();
}

absl::Status CheckRequirement(absl::string_view text) {
  text = TrimBlanks(text);
  const absl::string_view name = TakeUntil(" \t[(<>=!~@;", text);
  if (!kIdentifier.Matches(name)) return Wrong(Quote(name), " is not a project's name");
  if (kArchiveName.Matches(name)) return Wrong(Quote(name), " names a file, and not a project");
  text = TrimBlanks(text);
  RETURN_IF_ERROR(TakeExtras(text));
  text = TrimBlanks(text);
  RETURN_IF_ERROR(absl::ConsumePrefix(&text, "@") ? TakeUrl(text) : TakeSpecifiers(text));
  text = TrimBlanks(text);
  if (text.empty()) return absl::OkStatus();
  if (!absl::ConsumePrefix(&text, ";")) return Expected("\";\"", text);
  return MarkerChecker(text).Check();
}

}  // namespace buildml::wheel
