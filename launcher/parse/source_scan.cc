#include "launcher/parse/source_scan.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "launcher/parse/words.h"

namespace buildml::launcher {
namespace {

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

absl::string_view SkipName(absl::string_view text) {
  while (!text.empty() && IsNameCharacter(text.front())) text.remove_prefix(1);
  return text;
}

// Skips spaces, and line ends that have a backslash before them.
absl::string_view SkipBlanks(absl::string_view text) {
  while (absl::ConsumePrefix(&text, " ") || absl::ConsumePrefix(&text, "\t") ||
         absl::ConsumePrefix(&text, "\\\n") || absl::ConsumePrefix(&text, "\\\r\n")) {
  }
  return text;
}

// Calls `found` with the text before and after each `word`.
void ForEachMention(absl::string_view text, absl::string_view word,
                    absl::FunctionRef<void(absl::string_view, absl::string_view)> found) {
  for (size_t at = 0; at < text.size(); at += word.size()) {
    const void* next = memmem(text.data() + at, text.size() - at, word.data(), word.size());
    if (next == nullptr) return;
    at = static_cast<const char*>(next) - text.data();
    found(text.substr(0, at), text.substr(at + word.size()));
  }
}

bool EndsWithHash(absl::string_view before) {
  return absl::EndsWith(before.substr(0, before.find_last_not_of(" \t") + 1), "#");
}

// The header whose name in quotes or angle brackets starts `text`.
std::optional<SoughtHeader> HeaderAt(absl::string_view text) {
  if (!StartsWithAny(text, {"\"", "<"})) return std::nullopt;
  const bool quoted = text.front() == '"';
  const size_t end = text.find_first_of(quoted ? "\"\n" : ">\n", 1);
  if (end == absl::string_view::npos || text[end] == '\n' || end == 1) return std::nullopt;
  return SoughtHeader{std::string(text.substr(1, end - 1)), quoted};
}

// The name of the macro whose definition `before` ends in, as far as it has come. Nothing outside a
// definition.
std::optional<absl::string_view> MacroBeingDefined(absl::string_view before) {
  constexpr size_t kLongestDefinition = 4096;
  before = before.substr(before.size() - std::min(before.size(), kLongestDefinition));
  size_t start = before.rfind('\n');
  while (start != absl::string_view::npos && start >= 2 &&
         (before[start - 1] == '\\' || before.substr(start - 2, 2) == "\\\r")) {
    start = before.rfind('\n', start - 1);
  }
  absl::string_view line = SkipBlanks(before.substr(start + 1));
  if (!absl::ConsumePrefix(&line, "#")) return std::nullopt;
  line = SkipBlanks(line);
  if (!absl::ConsumePrefix(&line, "define")) return std::nullopt;
  line = SkipBlanks(line);
  return line.substr(0, line.size() - SkipName(line).size());
}

// Takes a mention of __has_include, or of a macro with "has_include" in its name. Libraries wrap
// the first in the second, and the wrappers' uses are then read as the tests.
void ReadTest(absl::string_view before, absl::string_view after, SourceScan& scan) {
  after = SkipBlanks(SkipName(after));
  const bool is_called = absl::ConsumePrefix(&after, "(");
  const std::optional<absl::string_view> macro = MacroBeingDefined(before);
  if (macro && (macro->end() == before.end() ||
                absl::StrContains(absl::AsciiStrToLower(*macro), "has_include"))) {
    if (!HeaderAt(SkipBlanks(after))) return;
  }
  if (!is_called) {
    // As in "#define HAS __has_include", which gives the test a name that is not recognised.
    scan.is_opaque |= macro && StartsWithAny(after, {"\n", "\r"}) && absl::EndsWith(before, "__");
    return;
  }
  after = SkipBlanks(after);
  if (std::optional<SoughtHeader> header = HeaderAt(after)) {
    // A quoted name is sought beside the file that uses the macro, which may be any.
    scan.is_opaque |= macro && header->quoted;
    header->tested = true;
    scan.headers.push_back(*std::move(header));
  } else {
    scan.is_opaque |= !StartsWithAny(after, {")", "."});
  }
}

}  // namespace

SourceScan ScanSource(absl::string_view text) {
  SourceScan scan;
  const auto read_directive = [&scan](absl::string_view before, absl::string_view after) {
    if (!EndsWithHash(before)) return;
    const std::optional<SoughtHeader> header = HeaderAt(SkipBlanks(SkipName(after)));
    if (header) scan.headers.push_back(*header);
    scan.has_computed_include |= !header;
  };
  ForEachMention(text, "include", read_directive);
  ForEachMention(text, "import", read_directive);
  for (const char* word : {"has_include", "HAS_INCLUDE"}) {
    ForEachMention(text, word, [&scan](auto before, auto after) { ReadTest(before, after, scan); });
  }
  ForEachMention(text, "embed", [&scan](absl::string_view before, absl::string_view after) {
    scan.is_opaque |= absl::EndsWith(before, "__has_") ||
                      (EndsWithHash(before) && SkipName(after).size() == after.size());
  });
  for (const char* macro : {"__DATE__", "__TIME__", "__TIMESTAMP__"}) {
    ForEachMention(text, macro, [&scan](auto, auto) { scan.is_opaque = true; });
  }
  return scan;
}

}  // namespace buildml::launcher
