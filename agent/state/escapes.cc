#include "agent/state/escapes.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The characters of a shell's quoting, as in 'it'\''s', 'it'"'"'s' and 'a'$'\t''b'.
constexpr absl::string_view kQuoting = "\\'\"$";
constexpr absl::string_view kEscapeStarts = "\\%&+";
constexpr absl::string_view kWhiteSpace = " \t\n\r\v\f";
// The most offsets in the text that are followed through a run of quotes. It bounds the time and
// the look-ahead that a long run can cost.
constexpr size_t kMostPlaces = 128;
constexpr uint32_t kFirstSurrogatePair = 0x10000;

constexpr std::pair<uint32_t, const char*> kNamedEscapes[] = {
    {'\a', "\\a"},    {'\b', "\\b"},   {'\t', "\\t"}, {'\n', "\\n"},  {'\v', "\\v"},
    {'\f', "\\f"},    {'\r', "\\r"},   {0x1b, "\\e"}, {0x85, "\\n"},  {0xa0, "\\_"},
    {0x2028, "\\l"},  {0x2029, "\\p"}, {' ', "+"},    {'&', "&amp;"}, {'"', "&quot;"},
    {'\'', "&apos;"}, {'<', "&lt;"},   {'>', "&gt;"}};

// The escapes of a byte, a code point or a UTF-16 unit. Their case does not count.
std::vector<std::string> EscapesOf(uint32_t code) {
  std::vector<std::string> escapes = {
      absl::StrFormat("\\u%04x", code), absl::StrFormat("\\u%08x", code),
      absl::StrFormat("\\u{%x}", code), absl::StrFormat("\\x{%x}", code),
      absl::StrFormat("&#%d;", code),   absl::StrFormat("&#%03d;", code),
      absl::StrFormat("&#x%x;", code)};
  for (const auto& [named, escape] : kNamedEscapes) {
    if (named == code) escapes.emplace_back(escape);
  }
  if (code > 0xff) return escapes;
  // "\udcXX" is Python's escape for a byte that is not UTF-8.
  escapes.insert(escapes.end(),
                 {absl::StrFormat("\\x%02x", code), absl::StrFormat("\\%03o", code),
                  absl::StrFormat("\\%o", code), absl::StrFormat("%%%02x", code),
                  absl::StrFormat("%%25%02x", code), absl::StrFormat("\\udc%02x", code)});
  return escapes;
}

struct Character {
  absl::string_view bytes;
  uint32_t code = 0;
};

// The first UTF-8 character of `text`. A byte that starts no valid sequence counts as a character.
Character FirstCharacter(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (lead < 0xc0 || text.size() < size || !IsUtf8(text.substr(0, size))) {
    return {text.substr(0, 1), lead};
  }
  uint32_t code = lead & (0x7fU >> size);
  for (const char byte : text.substr(1, size - 1)) {
    code = code << 6 | (static_cast<uint8_t>(byte) & 0x3fU);
  }
  return {text.substr(0, size), code};
}

// Matches a value against escaped text. A backslash in the text may be the value's or an escape's,
// so every reading is followed at once.
class EscapeReader {
 public:
  explicit EscapeReader(absl::string_view text) : text_(text) {}

  // Matches `value` at the start of the text, whose first `known` bytes are already known to match.
  EscapedMatch Match(absl::string_view value, size_t known) {
    Places places = {known};
    for (size_t at = known; at < value.size() && !places.empty();) {
      const Character character = FirstCharacter(value.substr(at));
      const bool first = at == 0;
      at += character.bytes.size();
      if (absl::ascii_isalnum(character.bytes[0])) {
        places = AfterLiteral(places, character.bytes[0]);
        continue;
      }
      if (!first) places = AfterQuoting(std::move(places));
      if (absl::ascii_isspace(character.bytes[0])) {
        while (at < value.size() && absl::ascii_isspace(value[at])) ++at;
        places = AfterQuoting(AfterSpace(places), /*or_space=*/true);
      } else {
        places = AfterCharacter(places, character);
        if (at < value.size()) places = AfterQuoting(std::move(places));
      }
    }
    return {.size = places.empty() ? 0 : *places.rbegin(), .open = open_};
  }

 private:
  // Offsets in the text, each the end of one reading of the value so far.
  using Places = std::set<size_t>;

  bool HasOneOf(size_t place, absl::string_view bytes) {
    open_ |= place == text_.size();
    return place < text_.size() && absl::StrContains(bytes, text_[place]);
  }

  Places AfterLiteral(const Places& places, char byte) {
    Places after;
    for (const size_t place : places) {
      if (HasOneOf(place, {&byte, 1})) after.insert(place + 1);
    }
    return after;
  }

  Places AfterEscape(const Places& places, uint32_t code) {
    Places after;
    std::vector<std::string> escapes;
    for (const size_t place : places) {
      if (!HasOneOf(place, kEscapeStarts)) continue;
      if (escapes.empty()) escapes = EscapesOf(code);
      const absl::string_view rest = text_.substr(place);
      for (const std::string& escape : escapes) {
        if (absl::StartsWithIgnoreCase(rest, escape)) {
          after.insert(place + escape.size());
        } else {
          open_ |= absl::StartsWithIgnoreCase(escape, rest);
        }
      }
    }
    return after;
  }

  Places AfterByte(const Places& places, char byte) {
    Places after = AfterLiteral(places, byte);
    after.merge(AfterEscape(places, static_cast<uint8_t>(byte)));
    return after;
  }

  Places AfterCharacter(const Places& places, const Character& character) {
    Places after = AfterByte(places, character.bytes[0]);
    if (character.bytes.size() == 1) return after;
    for (const char byte : character.bytes.substr(1)) {
      after = AfterByte(AfterQuoting(std::move(after)), byte);
    }
    after.merge(AfterEscape(places, character.code));
    if (character.code < kFirstSurrogatePair) return after;
    const uint32_t bits = character.code - kFirstSurrogatePair;
    const Places half = AfterQuoting(AfterEscape(places, 0xd800 + (bits >> 10)));
    after.merge(AfterEscape(half, 0xdc00 + (bits & 0x3ff)));
    return after;
  }

  Places AfterSpace(const Places& places) {
    Places after;
    for (const char space : kWhiteSpace) after.merge(AfterByte(places, space));
    return after;
  }

  // Adds the places that are any amount of quoting further on.
  Places AfterQuoting(Places places, bool or_space = false) {
    size_t count = 0;
    auto place = places.begin();
    for (; place != places.end() && count < kMostPlaces; ++place, ++count) {
      if (HasOneOf(*place, kQuoting)) places.insert(*place + 1);
      if (HasOneOf(*place, kQuoting) && HasOneOf(*place + 1, "\n")) {
        // Skips a line break and the indent after it, with which YAML and Python's pprint continue
        // a long string.
        size_t end = *place + 2;
        while (end < *place + kMostPlaces && HasOneOf(end, " ")) ++end;
        places.insert(end);
      }
      if (or_space) places.merge(AfterSpace({*place}));
    }
    places.erase(place, places.end());
    return places;
  }

  const absl::string_view text_;
  bool open_ = false;
};

}  // namespace

EscapedMatch MatchEscaped(absl::string_view value, absl::string_view text) {
  // Compares the leading letters and digits first, which ends nearly every call without an
  // allocation.
  size_t known = 0;
  for (; known < value.size() && absl::ascii_isalnum(value[known]); ++known) {
    if (known == text.size()) return {.open = true};
    if (text[known] != value[known]) return {};
  }
  return EscapeReader(text).Match(value, known);
}

std::vector<std::string> EscapedStarts(absl::string_view value) {
  std::vector<std::string> starts;
  const bool starts_plain = absl::ascii_isalnum(value[0]);
  for (int byte = 0; byte < 256; ++byte) {
    const auto next = static_cast<char>(byte);
    const bool may_be_escaped = !starts_plain || !IsMadeOf(value.substr(1, 1), "");
    if (value.size() == 1 || next == value[1] || (may_be_escaped && !absl::ascii_isalnum(next))) {
      starts.push_back({value[0], next});
    }
  }
  if (starts_plain) return starts;
  for (const uint32_t code :
       {uint32_t{static_cast<uint8_t>(value[0])}, FirstCharacter(value).code}) {
    for (const std::string& escape : EscapesOf(code)) {
      starts.push_back({escape[0], escape[1]});
      starts.push_back({escape[0], absl::ascii_toupper(escape[1])});
    }
  }
  return starts;
}

}  // namespace buildml::agent
