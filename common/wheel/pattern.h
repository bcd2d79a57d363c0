// A regular expression for the constants of this folder, over Abseil's string views.

#ifndef COMMON_WHEEL_PATTERN_H_
#define COMMON_WHEEL_PATTERN_H_

#include <re2/re2.h>

#include "absl/strings/string_view.h"
#include "common/base/status.h"

namespace buildml::wheel {

// A regular expression that is compiled at its first use, so that programs start no slower.
// Thread-safe.
class Pattern {
 public:
  explicit Pattern(const char* text) : lazy_{text} {}

  // Whether all of `text` matches. Text that is not UTF-8 never does.
  template <typename... Groups>
  bool Matches(absl::string_view text, Groups... groups) const {
    return RE2::FullMatch({text.data(), text.size()}, Compiled(), groups...);
  }

  template <typename... Groups>
  bool MatchesStart(absl::string_view text, Groups... groups) const {
    re2::StringPiece rest(text.data(), text.size());
    return RE2::Consume(&rest, Compiled(), groups...);
  }

 private:
  const RE2& Compiled() const {
    BUILDML_CHECK(lazy_->ok());
    return *lazy_;
  }

  re2::LazyRE2 lazy_;
};

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_PATTERN_H_
