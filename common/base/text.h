// Checking users' text, and escaping, shortening and formatting it for messages.

#ifndef COMMON_BASE_TEXT_H_
#define COMMON_BASE_TEXT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace buildml {

bool IsUtf8(absl::string_view text);

// `text` as valid UTF-8 that cannot steer a terminal: control characters and stray bytes become
// "\xNN". Printable keeps to one line; PrintableLines keeps line feeds and tabs.
std::string Printable(absl::string_view text);
std::string PrintableLines(absl::string_view text);

// Printable(text) for a message. Past `most` bytes it is cut between characters, and ends in "...".
// A secret that is cut can no longer be masked, so text that may hold one is kept whole.
inline constexpr size_t kUsualExcerpt = 200;
inline constexpr size_t kWholeText = absl::string_view::npos;
std::string Shorten(absl::string_view text, size_t most = kUsualExcerpt);
// Shorten's result, in double quotes.
std::string Quote(absl::string_view text, size_t most = kUsualExcerpt);

// "; did you mean "x"?" for the candidate that `word` is a likely typo of, or nothing.
std::string DidYouMean(absl::string_view word, const std::vector<std::string>& candidates);

// Lists up to `most` items, as in "a, b, c and 4 more".
std::string ListSome(const std::vector<std::string>& items, size_t most);

// A number with its noun: "1 job", "2 jobs".
std::string Count(int64_t count, absl::string_view noun);

// Whether `text` has nothing but ASCII letters, digits and `marks`. It may be empty.
bool IsMadeOf(absl::string_view text, absl::string_view marks);

// Whether `text` is 1 to `max_length` letters, digits, ".", "_" or "-", and starts with neither
// "." nor "-". Such a name is safe as a file name and as a program's argument.
bool IsPlainName(absl::string_view text, size_t max_length = 63);

}  // namespace buildml

#endif  // COMMON_BASE_TEXT_H_
