// Splitting the commands that compiler drivers print, and the files of arguments that they read.

#ifndef LAUNCHER_PARSE_WORDS_H_
#define LAUNCHER_PARSE_WORDS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace buildml::launcher {

using Words = std::vector<std::string>;
using Environment = std::map<std::string, std::string>;

// The words of a response file, in which quotes and backslashes protect spaces. Nothing if a quote
// is not closed.
std::optional<Words> SplitResponseFile(absl::string_view text);

// The words of a simple shell command, with each $NAME filled in. Nothing if a shell would do more
// than that with it, such as redirect, expand a pattern or run a second command.
std::optional<Words> SplitCommand(absl::string_view line, const Environment& environment);

// The part of `path` after its last "/".
absl::string_view BaseName(absl::string_view path);

bool StartsWithAny(absl::string_view text, std::initializer_list<absl::string_view> prefixes);
bool IsAnyOf(absl::string_view text, std::initializer_list<absl::string_view> choices);

}  // namespace buildml::launcher

#endif  // LAUNCHER_PARSE_WORDS_H_
