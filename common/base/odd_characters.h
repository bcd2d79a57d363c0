// Characters that cannot be seen, or that pass for ASCII ones. They come with text that is copied
// from a web page or typed in a word processor.

#ifndef COMMON_BASE_ODD_CHARACTERS_H_
#define COMMON_BASE_ODD_CHARACTERS_H_

#include <cstddef>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace buildml {

struct OddCharacter {
  // The cure, to follow `name` in a message.
  std::string HowToRetype() const;

  size_t offset = 0;  // In bytes.
  size_t length = 0;
  // The ASCII character that it passes for: a space for one that is blank or cannot be seen.
  char looks_like = ' ';
  std::string name;  // Such as "a no-break space (U+00A0)".
};

// The first odd character of `text` at or after the byte `from`. A Greek or Cyrillic letter counts
// only beside an ASCII letter.
std::optional<OddCharacter> FindOddCharacter(absl::string_view text, size_t from = 0);

// Words to end an error message with, if the text that it quotes holds an odd character.
std::string OddCharacterAdvice(absl::string_view message);

// The error message for a YAML value or key, written without quotes, in which an odd character
// stands for a part of YAML's syntax or hides at one end. Empty if there is none.
std::string WhyUnquotedIsOdd(absl::string_view text, bool is_key);

// The first odd character on a line of YAML that stands in its indent, in its key or straight
// after that. Such a character is the likely cause if the file cannot be parsed.
std::optional<OddCharacter> FindOddYamlSyntax(absl::string_view line);

}  // namespace buildml

#endif  // COMMON_BASE_ODD_CHARACTERS_H_
