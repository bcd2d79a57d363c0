#include "common/base/odd_characters.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/text.h"
#include "common/base/utf8.h"

namespace buildml {
namespace {

struct OddRange {
  char32_t first;
  char32_t last;
  char looks_like;
  const char* name;
};

// The first range that holds a character names it. Variation selectors are left out, since emoji
// end in one.
constexpr auto kOddRanges = std::to_array<OddRange>({
    {0x85, 0x85, ' ', "a next-line character"},
    {0xa0, 0xa0, ' ', "a no-break space"},
    {0xad, 0xad, ' ', "a soft hyphen"},
    {0x61c, 0x61c, ' ', "a text direction mark"},
    {0x1680, 0x1680, ' ', "an Ogham space"},
    {0x180e, 0x180e, ' ', "an invisible character"},
    {0x2000, 0x200a, ' ', "a typographic space"},
    {0x200b, 0x200b, ' ', "a zero-width space"},
    {0x200c, 0x200d, ' ', "a zero-width character"},
    {0x200e, 0x200f, ' ', "a text direction mark"},
    {0x2010, 0x2015, '-', "a typographic dash"},
    {0x2018, 0x201b, '\'', "a curly quote"},
    {0x201c, 0x201f, '"', "a curly quote"},
    {0x2028, 0x2029, ' ', "a Unicode line break"},
    {0x202a, 0x202e, ' ', "a text direction mark"},
    {0x202f, 0x202f, ' ', "a narrow no-break space"},
    {0x205f, 0x205f, ' ', "a typographic space"},
    {0x2060, 0x2064, ' ', "an invisible character"},
    {0x2066, 0x2069, ' ', "a text direction mark"},
    {0x2212, 0x2212, '-', "a typographic minus"},
    {0x2800, 0x2800, ' ', "a blank Braille pattern"},
    {0x3000, 0x3000, ' ', "an ideographic space"},
    {0x3164, 0x3164, ' ', "an invisible character"},
    {0xfeff, 0xfeff, ' ', "a byte order mark"},
});

// Greek and Cyrillic letters, and under each the ASCII letter that it passes for.
constexpr std::u32string_view kForeignTwins =
    U"\u0391\u0392\u0395\u0396\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a5\u03a7\u03bf"
    U"\u0410\u0412\u0415\u041a\u041c\u041d\u041e\u0420\u0421\u0422\u0425"
    U"\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0455\u0456\u0458";
constexpr absl::string_view kAsciiTwins =
    "ABEZHIKMNOPTYXo"
    "ABEKMHOPCTX"
    "aeopcyxsij";
static_assert(kForeignTwins.size() == kAsciiTwins.size());

std::optional<OddRange> ClassifyCharacter(char32_t point, bool beside_letter) {
  for (const OddRange& range : kOddRanges) {
    if (point >= range.first && point <= range.last) return range;
  }
  // The full-width forms are in the order of ASCII, from "!" on.
  if (point >= 0xff01 && point <= 0xff5e) {
    return OddRange{point, point, static_cast<char>(point - 0xff01 + '!'),
                    "a full-width character"};
  }
  const size_t twin = kForeignTwins.find(point);
  if (twin == std::u32string_view::npos || !beside_letter) return std::nullopt;
  return OddRange{point, point, kAsciiTwins[twin],
                  point < 0x400 ? "a Greek letter" : "a Cyrillic letter"};
}

// Whether `odd`, in a value without quotes, was meant as syntax or is unseen at one of its ends.
bool MisleadsInValue(absl::string_view text, const OddCharacter& odd) {
  const absl::string_view before = text.substr(0, odd.offset);
  const absl::string_view after = text.substr(odd.offset + odd.length);
  if (odd.looks_like == ' ') {
    return before.empty() || before == "-" || after.empty() || absl::StartsWith(after, "#");
  }
  if (!before.empty()) return false;
  if (odd.looks_like == '-') return absl::StartsWith(after, " ");
  if (odd.looks_like != '"' && odd.looks_like != '\'') return false;
  const std::optional<OddCharacter> last =
      FindOddCharacter(after, after.size() - std::min(after.size(), odd.length));
  return last && last->looks_like == odd.looks_like;
}

}  // namespace

std::string OddCharacter::HowToRetype() const {
  return looks_like == ' ' ? "delete it, or type a plain space"
                           : absl::StrCat("type ", std::string(1, looks_like), " in its place");
}

std::optional<OddCharacter> FindOddCharacter(absl::string_view text, size_t from) {
  for (size_t at = from; at < text.size(); ++at) {
    if (absl::ascii_isascii(text[at])) continue;
    const CodePoint point = DecodeUtf8(text.substr(at));
    if (point.length == 0) continue;
    const size_t end = at + point.length;
    const bool beside_letter = (at > 0 && absl::ascii_isalpha(text[at - 1])) ||
                               (end < text.size() && absl::ascii_isalpha(text[end]));
    if (const std::optional<OddRange> odd = ClassifyCharacter(point.value, beside_letter)) {
      return OddCharacter{at, point.length, odd->looks_like,
                          absl::StrFormat("%s (U+%04X)", odd->name, point.value)};
    }
  }
  return std::nullopt;
}

std::string OddCharacterAdvice(absl::string_view message) {
  const std::optional<OddCharacter> odd = FindOddCharacter(message);
  return odd ? absl::StrCat(" (it holds ", odd->name, "; ", odd->HowToRetype(), ")") : "";
}

std::string WhyUnquotedIsOdd(absl::string_view text, bool is_key) {
  for (std::optional<OddCharacter> odd = FindOddCharacter(text); odd;
       odd = FindOddCharacter(text, odd->offset + odd->length)) {
    if (MisleadsInValue(text, *odd) ||
        (is_key && (odd->looks_like == ' ' || odd->looks_like == ':'))) {
      return absl::StrCat("this ", is_key ? "key" : "value", " holds ", odd->name, "; ",
                          odd->HowToRetype(), "; if it is meant, put the text in quotes");
    }
  }
  return "";
}

std::optional<OddCharacter> FindOddYamlSyntax(absl::string_view line) {
  std::optional<OddCharacter> odd = FindOddCharacter(line);
  if (!odd) return std::nullopt;
  absl::string_view before = absl::StripAsciiWhitespace(line.substr(0, odd->offset));
  if (absl::StartsWith(before, "-")) before = absl::StripLeadingAsciiWhitespace(before.substr(1));
  const bool in_syntax =
      IsMadeOf(before, "._-") || (absl::EndsWith(before, ":") && !absl::StartsWith(before, "#"));
  return in_syntax ? odd : std::nullopt;
}

}  // namespace buildml
