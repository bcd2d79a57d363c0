#include "common/pipeline/shell_quoting.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace buildml::pipeline {
namespace {

enum class Quoting : uint8_t { kExpanding, kSingleQuotes, kLiteral };

// Finds the quoting at the end of the start of a script. Each Skip method returns the quoting if
// the text ends inside what it skips.
class QuoteScanner {
 public:
  explicit QuoteScanner(absl::string_view script) : rest_(script) {}

  Quoting Scan() {
    while (!rest_.empty()) {
      if (rest_ == "\\" || rest_ == "$") return Quoting::kLiteral;
      if (rest_[0] == '\\') {
        rest_.remove_prefix(2);
        starts_word_ = false;
      } else if (absl::EndsWith(open_, "\"")) {
        SkipQuotedCharacter();
      } else if (const std::optional<Quoting> quoting = SkipCode()) {
        return *quoting;
      }
    }
    return Quoting::kExpanding;
  }

 private:
  struct HereDocument {
    std::string delimiter;
    bool strips_tabs = false;
    bool quoted = false;
  };

  char Take() {
    const char first = rest_[0];
    rest_.remove_prefix(1);
    return first;
  }
  void SkipUpTo(size_t position) { rest_.remove_prefix(std::min(position, rest_.size())); }

  void SkipQuotedCharacter() {
    if (absl::ConsumePrefix(&rest_, "$(")) return open_.push_back('(');
    const char next = Take();
    if (next == '"') open_.pop_back();
    if (next == '`') open_.push_back(next);
  }

  std::optional<Quoting> SkipCode() {
    const bool starts_word = std::exchange(starts_word_, absl::StrContains(" \t\n;&|(", rest_[0]));
    if (absl::ConsumePrefix(&rest_, "$'")) return SkipEscapedText();
    if (absl::ConsumePrefix(&rest_, "<<<")) return std::nullopt;
    // In arithmetic, "<<" is a shift.
    if (!absl::StrContains(open_, "((") && absl::ConsumePrefix(&rest_, "<<")) {
      ReadDelimiter();
      return std::nullopt;
    }
    const char next = Take();
    if (next == '\n') return SkipHereDocuments();
    if (next == '\'') {
      const size_t end = rest_.find('\'');
      if (end == absl::string_view::npos) return Quoting::kSingleQuotes;
      rest_.remove_prefix(end + 1);
    } else if (next == '#' && starts_word) {
      SkipUpTo(rest_.find('\n'));
    } else if ((next == ')' && absl::EndsWith(open_, "(")) ||
               (next == '`' && absl::EndsWith(open_, "`"))) {
      open_.pop_back();
    } else if (absl::StrContains("\"(`", next)) {
      open_.push_back(next);
    }
    return std::nullopt;
  }

  std::optional<Quoting> SkipEscapedText() {
    while (!rest_.empty()) {
      const char next = Take();
      if (next == '\'') return std::nullopt;
      if (next == '\\') SkipUpTo(1);
    }
    return Quoting::kLiteral;
  }

  void ReadDelimiter() {
    HereDocument document = {.strips_tabs = absl::ConsumePrefix(&rest_, "-")};
    SkipUpTo(rest_.find_first_not_of(" \t"));
    for (char quote = 0; !rest_.empty();) {
      if (quote == 0 && absl::StrContains(" \t\n;&|<>()", rest_[0])) break;
      const char next = Take();
      if (quote == 0 ? !absl::StrContains("'\"\\", next) : next != quote) {
        document.delimiter.push_back(next);
        continue;
      }
      document.quoted = true;
      if (next != '\\') quote = quote == 0 ? next : '\0';
    }
    pending_.push_back(std::move(document));
  }

  std::optional<Quoting> SkipHereDocuments() {
    for (const HereDocument& document : std::exchange(pending_, {})) {
      while (true) {
        if (document.strips_tabs) SkipUpTo(rest_.find_first_not_of('\t'));
        const size_t end = rest_.find('\n');
        if (end == absl::string_view::npos) {
          const bool escaped = absl::EndsWith(rest_, "\\") || absl::EndsWith(rest_, "$");
          return document.quoted || escaped ? Quoting::kLiteral : Quoting::kExpanding;
        }
        const bool is_last = rest_.substr(0, end) == document.delimiter;
        rest_.remove_prefix(end + 1);
        if (is_last) break;
      }
    }
    return std::nullopt;
  }

  absl::string_view rest_;
  // The double quotes, brackets and backquotes that are open, the innermost last.
  std::string open_;
  bool starts_word_ = true;
  // The here-documents that start on the next line.
  std::vector<HereDocument> pending_;
};

}  // namespace

std::optional<std::string> ExpansionAfter(absl::string_view script, absl::string_view name) {
  const Quoting quoting = QuoteScanner(script).Scan();
  if (quoting == Quoting::kLiteral) return std::nullopt;
  const std::string expansion = absl::StrCat("${", name, "}");
  return quoting == Quoting::kExpanding ? expansion : absl::StrCat("'\"", expansion, "\"'");
}

}  // namespace buildml::pipeline
