#include "common/wheel/name.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::wheel {
namespace {

constexpr size_t kLongestName = 255;
// The most tags that a file name may stand for. They are the product of its Python, ABI and
// platform sets.
constexpr size_t kMostTags = 1024;

bool IsSeparator(char c) { return c == '-' || c == '_' || c == '.'; }

void SkipSeparator(absl::string_view& text) {
  if (!text.empty() && IsSeparator(text[0])) text.remove_prefix(1);
}

// Takes digits from the front, and gives them without leading zeros. They may be of any length.
std::optional<std::string> TakeNumber(absl::string_view& text) {
  const absl::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  if (digits.empty()) return std::nullopt;
  text.remove_prefix(digits.size());
  return std::string(digits.substr(std::min(digits.find_first_not_of('0'), digits.size() - 1)));
}

// Consumes `lead` and the number after it, and returns the number. If they are not there, consumes
// nothing.
std::optional<std::string> TakeNumberAfter(absl::string_view lead, absl::string_view& text) {
  absl::string_view rest = text;
  if (!absl::ConsumePrefix(&rest, lead)) return std::nullopt;
  std::optional<std::string> number = TakeNumber(rest);
  if (number) text = rest;
  return number;
}

// Takes one of `words` with its number, as in ".post1", "-rc.2" or "a".
std::optional<std::string> TakeMarked(std::initializer_list<absl::string_view> words,
                                      absl::string_view& text) {
  for (const absl::string_view word : words) {
    absl::string_view rest = text;
    SkipSeparator(rest);
    if (!absl::ConsumePrefix(&rest, word)) continue;
    SkipSeparator(rest);
    text = rest;
    return TakeNumber(text).value_or("0");
  }
  return std::nullopt;
}

// A key that sorts as text in numeric order: the number with its length in front.
std::string NumberKey(const std::string& number) {
  return absl::StrFormat("%03d%s", number.size(), number);
}

// A version's normal spelling and sort key, which grow as each part is parsed.
struct Spelling {
  std::string text;
  std::string key;
};

bool TakeRelease(absl::string_view& text, Spelling& out) {
  std::optional<std::string> number = TakeNumber(text);
  std::string epoch = "0";
  if (number && absl::ConsumePrefix(&text, "!")) {
    epoch = *number;
    number = TakeNumber(text);
  }
  std::vector<std::string> parts;
  for (; number; number = TakeNumberAfter(".", text)) parts.push_back(*number);
  if (parts.empty()) return false;
  out.text = absl::StrCat(epoch == "0" ? "" : epoch + "!", absl::StrJoin(parts, "."));
  while (!parts.empty() && parts.back() == "0") parts.pop_back();
  out.key = NumberKey(epoch);
  for (const std::string& part : parts) absl::StrAppend(&out.key, ".", NumberKey(part));
  out.key += "-";
  return true;
}

void TakeStages(absl::string_view& text, Spelling& out) {
  std::string stage = "a";
  std::optional<std::string> pre = TakeMarked({"alpha", "a"}, text);
  if (!pre) {
    stage = "b";
    pre = TakeMarked({"beta", "b"}, text);
  }
  if (!pre) {
    stage = "rc";
    pre = TakeMarked({"preview", "pre", "rc", "c"}, text);
  }
  std::optional<std::string> post = TakeNumberAfter("-", text);
  if (!post) post = TakeMarked({"post", "rev", "r"}, text);
  const std::optional<std::string> dev = TakeMarked({"dev"}, text);

  absl::StrAppend(&out.text, pre ? stage + *pre : "", post ? ".post" + *post : "",
                  dev ? ".dev" + *dev : "");
  // The key's stand-in for a missing pre-release, chosen so that 1.0.dev1 sorts before 1.0a1, and
  // 1.0 after 1.0rc1.
  const std::string no_pre = dev && !post ? "0" : "z";
  absl::StrAppend(&out.key, pre ? stage + NumberKey(*pre) : no_pre,
                  post ? "p" + NumberKey(*post) : "-", dev ? "d" + NumberKey(*dev) : "z");
}

bool TakeLocal(absl::string_view text, Spelling& out) {
  if (text.empty()) return true;
  if (!absl::ConsumePrefix(&text, "+")) return false;
  const char* lead = "+";
  for (const absl::string_view part : absl::StrSplit(text, absl::ByAnyChar("-_."))) {
    if (part.empty() || !std::all_of(part.begin(), part.end(), absl::ascii_isalnum)) return false;
    absl::string_view rest = part;
    const std::optional<std::string> number = TakeNumber(rest);
    if (number && rest.empty()) {
      absl::StrAppend(&out.text, lead, *number);
      absl::StrAppend(&out.key, ".2", NumberKey(*number));
    } else {
      absl::StrAppend(&out.text, lead, part);
      absl::StrAppend(&out.key, ".1", part);
    }
    lead = ".";
  }
  return true;
}

// Whether `text` is words of letters, digits and "_", with "." between them.
bool IsDottedWords(absl::string_view text) {
  for (const absl::string_view word : absl::StrSplit(text, '.')) {
    if (word.empty() || !IsMadeOf(word, "_")) return false;
  }
  return true;
}

size_t CountWords(const std::string& text) {
  return 1 + static_cast<size_t>(std::count(text.begin(), text.end(), '.'));
}

absl::Status BadName(absl::string_view reason) {
  return absl::InvalidArgumentError(absl::StrCat("the file name is not a wheel's: ", reason));
}

}  // namespace

std::string NormalizeProject(absl::string_view name) {
  std::string normal;
  for (const char c : name) {
    if (!IsSeparator(c)) {
      normal += absl::ascii_tolower(c);
    } else if (!absl::EndsWith(normal, "-")) {
      normal += '-';
    }
  }
  return normal;
}

absl::StatusOr<Version> Version::Parse(absl::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  absl::string_view rest = absl::StripPrefix(lower, "v");
  Spelling spelling;
  bool valid = rest.size() <= kLongestName && TakeRelease(rest, spelling);
  if (valid) {
    TakeStages(rest, spelling);
    valid = TakeLocal(rest, spelling);
  }
  if (!valid) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(text), " is not a valid version"));
  }
  Version version;
  version.text_ = std::move(spelling.text);
  version.sort_key_ = std::move(spelling.key);
  return version;
}

absl::StatusOr<FileName> FileName::Parse(absl::string_view text) {
  if (text.size() > kLongestName) return BadName("it is longer than 255 bytes");
  if (!absl::ConsumeSuffix(&text, ".whl")) return BadName("it does not end in .whl");
  const std::vector<std::string> parts = absl::StrSplit(text, '-');
  const bool has_build = parts.size() > 5 && absl::ascii_isdigit(parts[2][0]);
  const size_t tags = has_build ? 3 : 2;
  if (parts.size() < tags + 3 || parts.size() > tags + 4) {
    return BadName("expected NAME-VERSION-PYTHON-ABI-PLATFORM.whl");
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i != 1 && !IsDottedWords(parts[i])) {
      return BadName(absl::StrCat(Quote(parts[i]),
                                  " must be letters, digits and \"_\", with \".\" between them"));
    }
  }
  if (parts[0].front() == '_' || parts[0].back() == '_') {
    return BadName("the project's name must start and end with a letter or a digit");
  }
  if (absl::StripAsciiWhitespace(parts[1]) != parts[1]) return BadName("it holds a space");
  absl::StatusOr<Version> version = Version::Parse(parts[1]);
  if (!version.ok()) return BadName(version.status().message());
  FileName name{.project = NormalizeProject(parts[0]),
                .version = *std::move(version),
                .build = has_build ? parts[2] : "",
                .python = parts[tags],
                .abi = parts[tags + 1],
                .platform = parts[tags + 2],
                .variant = parts.size() > tags + 3 ? parts.back() : ""};
  if (CountWords(name.python) * CountWords(name.abi) * CountWords(name.platform) > kMostTags) {
    return BadName(absl::StrCat("it stands for more than ", kMostTags, " tags"));
  }
  return name;
}

std::vector<std::string> FileName::Tags() const {
  std::set<std::string> tags;
  for (const absl::string_view one_python : absl::StrSplit(python, '.')) {
    for (const absl::string_view one_abi : absl::StrSplit(abi, '.')) {
      for (const absl::string_view one_platform : absl::StrSplit(platform, '.')) {
        tags.insert(
            absl::AsciiStrToLower(absl::StrCat(one_python, "-", one_abi, "-", one_platform)));
      }
    }
  }
  return {tags.begin(), tags.end()};
}

std::string FileName::Identity() const {
  return absl::StrCat(project, " ", version.sort_key(), " ", build, " ", absl::StrJoin(Tags(), ","),
                      " ", variant);
}

bool IsWheelPath(absl::string_view path) { return absl::EndsWith(path, ".whl"); }

}  // namespace buildml::wheel
