#include "launcher/parse/words.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace buildml::launcher {
namespace {

// Gathers words a character at a time. A word may be empty, as "" is.
class WordList {
 public:
  std::string& Current() {
    if (!open_) words_.emplace_back();
    open_ = true;
    return words_.back();
  }
  void EndWord() { open_ = false; }
  Words Take() { return std::move(words_); }

 private:
  Words words_;
  bool open_ = false;
};

// Removes a variable's name from the start of `rest`, and returns its value.
std::optional<std::string> TakeVariable(absl::string_view& rest, const Environment& environment) {
  size_t size = 0;
  while (size < rest.size() && (absl::ascii_isalnum(rest[size]) || rest[size] == '_')) ++size;
  const auto found = environment.find(std::string(rest.substr(0, size)));
  rest.remove_prefix(size);
  if (found == environment.end()) return std::nullopt;
  return found->second;
}

}  // namespace

std::optional<Words> SplitResponseFile(absl::string_view text) {
  WordList words;
  char quote = '\0';
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\0') return std::nullopt;
    if (c == '\\' && i + 1 < text.size()) {
      words.Current() += text[++i];
    } else if (quote == '\0' && absl::ascii_isspace(c)) {
      words.EndWord();
    } else if (c == quote || (quote == '\0' && (c == '"' || c == '\''))) {
      quote = quote == c ? '\0' : c;
      words.Current();
    } else {
      words.Current() += c;
    }
  }
  if (quote != '\0') return std::nullopt;
  return words.Take();
}

std::optional<Words> SplitCommand(absl::string_view line, const Environment& environment) {
  WordList words;
  char quote = '\0';
  while (!line.empty()) {
    const char c = line.front();
    line.remove_prefix(1);
    if (c == '\0') return std::nullopt;
    if (c == quote || (quote == '\0' && (c == '"' || c == '\''))) {
      quote = quote == c ? '\0' : c;
      words.Current();
    } else if (quote == '\'') {
      words.Current() += c;
    } else if (c == '\\' && !line.empty() &&
               (quote == '\0' || absl::StrContains("\"\\$`", line.front()))) {
      words.Current() += line.front();
      line.remove_prefix(1);
    } else if (c == '$') {
      const std::optional<std::string> value = TakeVariable(line, environment);
      if (!value || quote == '\0') return std::nullopt;
      words.Current() += *value;
    } else if (c == '`' || (quote == '\0' && absl::StrContains(";|&<>()*?[{#~\n", c))) {
      return std::nullopt;
    } else if (quote == '\0' && absl::ascii_isspace(c)) {
      words.EndWord();
    } else {
      words.Current() += c;
    }
  }
  if (quote != '\0') return std::nullopt;
  return words.Take();
}

absl::string_view BaseName(absl::string_view path) { return path.substr(path.rfind('/') + 1); }

bool StartsWithAny(absl::string_view text, std::initializer_list<absl::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [text](auto one) { return absl::StartsWith(text, one); });
}

bool IsAnyOf(absl::string_view text, std::initializer_list<absl::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

}  // namespace buildml::launcher
