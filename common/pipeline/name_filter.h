// Patterns in the dialect of GitHub's branch, tag and path filters.

#ifndef COMMON_PIPELINE_NAME_FILTER_H_
#define COMMON_PIPELINE_NAME_FILTER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace re2 {
class RE2;
}  // namespace re2

namespace buildml::pipeline {

// A checked pattern. Immutable and thread-safe. Matching takes time linear in the name's length.
// It is compiled for each use, since an event's files can hold 100,000 patterns, and a compiled one
// takes up to half a megabyte.
class NamePattern {
 public:
  static absl::StatusOr<NamePattern> Parse(absl::string_view text);

  // Whether the pattern starts with "!".
  bool excludes() const { return excludes_; }
  // Whether the pattern matches the whole of `name`.
  bool Matches(absl::string_view name) const;

 private:
  friend struct NameFilter;

  NamePattern() = default;
  std::unique_ptr<const re2::RE2> Compile() const;

  bool excludes_ = false;
  std::string expression_;
};

// A list of patterns. The last pattern that matches a name decides whether it is listed.
struct NameFilter {
  bool Passes(absl::string_view name) const { return PassesAny({std::string(name)}); }
  bool PassesAny(const std::vector<std::string>& names) const;

  std::vector<NamePattern> patterns;
  // Whether the filter comes from an "-ignore" key, and so passes the names that are not listed.
  bool ignores = false;
};

}  // namespace buildml::pipeline

#endif  // COMMON_PIPELINE_NAME_FILTER_H_
