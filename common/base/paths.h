// Relative paths and the patterns that select them. Nothing here touches the disk.

#ifndef COMMON_BASE_PATHS_H_
#define COMMON_BASE_PATHS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml {

// `path` without "." parts and extra slashes; empty for the top folder itself. An absolute path,
// a ".." part and a NUL are errors.
absl::StatusOr<std::string> CleanRelativePath(absl::string_view path);

// Whether `path` is clean, relative and not empty, so that joining it to a folder stays inside.
bool IsContainedPath(absl::string_view path);

// Whether `path` is `folder` or lies in it. Both are clean; nothing is looked up.
bool IsAtOrUnder(absl::string_view path, absl::string_view folder);

// A pattern over relative paths. Within a part, "*", "?" and "[…]" work as in a shell, and match
// a leading dot too. A part that is "**" matches any number of folders. A pattern that matches a
// folder matches everything under it. A leading "!" marks an exclusion.
class PathPattern {
 public:
  static absl::StatusOr<PathPattern> Parse(absl::string_view text);

  const std::string& text() const { return text_; }
  bool excludes() const { return excludes_; }
  bool Matches(absl::string_view path) const { return Match(path, false); }
  // Whether anything under the folder `path` could match.
  bool MayMatchUnder(absl::string_view path) const { return Match(path, true); }

 private:
  bool Match(absl::string_view path, bool or_below) const;

  std::string text_;
  bool excludes_ = false;
  std::vector<std::string> parts_;
};

// Patterns in order. The last one that matches a path decides whether it is selected.
class PathFilter {
 public:
  template <typename Strings>
  static absl::StatusOr<PathFilter> Parse(const Strings& texts) {
    PathFilter filter;
    for (const auto& text : texts) {
      absl::StatusOr<PathPattern> pattern = PathPattern::Parse(text);
      if (!pattern.ok()) return pattern.status();
      filter.patterns_.push_back(*std::move(pattern));
    }
    return filter;
  }

  const std::vector<PathPattern>& patterns() const { return patterns_; }
  bool Selects(absl::string_view path) const;

 private:
  std::vector<PathPattern> patterns_;
};

}  // namespace buildml

#endif  // COMMON_BASE_PATHS_H_
