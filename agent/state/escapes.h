// Recognising a value after a shell or a language has quoted or escaped it.

#ifndef AGENT_STATE_ESCAPES_H_
#define AGENT_STATE_ESCAPES_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace buildml::agent {

struct EscapedMatch {
  // The size of the longest spelling at the start of the text; zero if there is none.
  size_t size = 0;
  // Whether the text ends in the middle of a possible spelling.
  bool open = false;
};

// Looks for `value` at the start of `text`. ASCII letters and digits must stand for themselves. Any
// other character may be a backslash, percent or HTML escape, and may have quotes and backslashes
// around it. A run of white space matches any other. One rule thus covers every program's choice of
// what to escape, and text that was escaped twice. `value` must not start with white space.
EscapedMatch MatchEscaped(absl::string_view value, absl::string_view text);

// Every pair of bytes with which a MatchEscaped match of `value` may start. `value` must not be
// empty.
std::vector<std::string> EscapedStarts(absl::string_view value);

}  // namespace buildml::agent

#endif  // AGENT_STATE_ESCAPES_H_
