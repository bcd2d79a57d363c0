#include "common/base/paths.h"

#include <fnmatch.h>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"

namespace buildml {
namespace {

bool PartMatches(const std::string& pattern, absl::string_view part) {
  if (pattern == part) return true;
  if (pattern.find_first_of("*?[\\") == std::string::npos) return false;
  WorkBudget::Checkpoint();
  return fnmatch(pattern.c_str(), std::string(part).c_str(), 0) == 0;
}

}  // namespace

absl::StatusOr<std::string> CleanRelativePath(absl::string_view path) {
  const auto refuse = [path](absl::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat("\"", Printable(path), "\" ", why));
  };
  if (absl::StartsWith(path, "/")) return refuse("is absolute; write it relative to the workspace");
  if (absl::StrContains(path, '\0')) return refuse("holds a NUL character");
  std::vector<absl::string_view> parts;
  for (const absl::string_view part : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    if (part == "..") return refuse("uses \"..\", which can lead out of the workspace");
    if (part != ".") parts.push_back(part);
  }
  return absl::StrJoin(parts, "/");
}

bool IsContainedPath(absl::string_view path) {
  const absl::StatusOr<std::string> clean = CleanRelativePath(path);
  return !path.empty() && clean.ok() && *clean == path;
}

bool IsAtOrUnder(absl::string_view path, absl::string_view folder) {
  return absl::ConsumePrefix(&path, absl::StripSuffix(folder, "/")) &&
         (path.empty() || path[0] == '/');
}

absl::StatusOr<PathPattern> PathPattern::Parse(absl::string_view text) {
  WorkBudget::Checkpoint();
  PathPattern pattern;
  pattern.text_ = std::string(text);
  pattern.excludes_ = absl::ConsumePrefix(&text, "!");
  if (text.empty()) return absl::InvalidArgumentError("a path pattern is empty");
  ASSIGN_OR_RETURN(const std::string clean, CleanRelativePath(text));
  pattern.parts_ = absl::StrSplit(clean, '/', absl::SkipEmpty());
  return pattern;
}

// Wildcard matching over parts, which backs up only to the latest "**" and so stays quadratic.
bool PathPattern::Match(absl::string_view path, bool or_below) const {
  const auto first_part = [](absl::string_view text) { return text.substr(0, text.find('/')); };
  const auto after_first = [](absl::string_view text) {
    const size_t slash = text.find('/');
    return slash == absl::string_view::npos ? absl::string_view() : text.substr(slash + 1);
  };
  WorkBudget::Checkpoint();
  size_t next = 0;
  size_t after_stars = 0;
  absl::string_view resume;
  while (next < parts_.size()) {
    if (parts_[next] == "**") {
      if (or_below) return true;
      after_stars = ++next;
      resume = path;
    } else if (path.empty()) {
      return or_below;
    } else if (PartMatches(parts_[next], first_part(path))) {
      ++next;
      path = after_first(path);
    } else if (after_stars != 0) {
      WorkBudget::Checkpoint();
      next = after_stars;
      path = resume = after_first(resume);
    } else {
      return false;
    }
  }
  return true;
}

bool PathFilter::Selects(absl::string_view path) const {
  for (size_t i = patterns_.size(); i > 0; --i) {
    if (patterns_[i - 1].Matches(path)) return !patterns_[i - 1].excludes();
  }
  return false;
}

}  // namespace buildml
