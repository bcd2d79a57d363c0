#include "server/plan/bake/dockerfile.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "common/registry/attributes.h"
#include "server/plan/bake/entries.h"

namespace buildml::server {
namespace {

using Words = std::vector<std::string>;

// Split at white space outside quotes. Quotes and escapes stay.
Words SplitWords(absl::string_view text, char escape) {
  Words words(1);
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote == 0 && absl::ascii_isspace(c)) {
      if (!words.back().empty()) words.emplace_back();
      continue;
    }
    words.back().push_back(c);
    if (c == escape && quote != '\'' && i + 1 < text.size()) {
      words.back().push_back(text[++i]);
    } else if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

std::string Unquote(std::string word) {
  std::erase_if(word, [](char c) { return c == '"' || c == '\''; });
  return word;
}

// Removes the leading "--NAME=VALUE" words and gives them.
Words TakeFlags(Words& words) {
  const auto end = std::ranges::find_if(words, [](auto& word) { return !word.starts_with("--"); });
  Words flags(words.begin(), end);
  words.erase(words.begin(), end);
  return flags;
}

std::string TakeKeyword(Words& words) {
  if (words.empty()) return "";
  std::string keyword = absl::AsciiStrToUpper(words.front());
  words.erase(words.begin());
  return keyword;
}

class Parser {
 public:
  explicit Parser(absl::string_view text)
      : lines_(absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    for (absl::string_view& line : lines_) absl::ConsumeSuffix(&line, "\r");
  }

  absl::StatusOr<Dockerfile> Parse() {
    ReadDirectives();
    while (SkipComments()) {
      WorkBudget::Checkpoint();
      const int line = static_cast<int>(next_) + 1;
      const absl::Status status = ReadInstruction(SplitWords(JoinLines(), file_.escape), line);
      if (!status.ok()) return Annotate(status, absl::StrCat("line ", line));
    }
    if (file_.stages.empty()) return Refusal("it has no FROM");
    return std::move(file_);
  }

 private:
  void ReadDirectives() {
    // After a "#!" line, BuildKit still looks for `syntax`, but not for `escape`.
    const bool shebang = absl::StartsWith(lines_[0], "#!");
    for (next_ = shebang ? 1 : 0; next_ < lines_.size(); ++next_) {
      absl::string_view line = absl::StripLeadingAsciiWhitespace(lines_[next_]);
      const size_t equals = line.find('=');
      if (!absl::StartsWith(line, "#") || equals == absl::string_view::npos) return;
      const std::string key =
          absl::AsciiStrToLower(absl::StripAsciiWhitespace(line.substr(1, equals - 1)));
      const absl::string_view value = absl::StripAsciiWhitespace(line.substr(equals + 1));
      if (key != "syntax" && key != "escape" && key != "check") return;
      if (key == "syntax") file_.syntax = std::string(value);
      if (key == "escape" && value == "`" && !shebang) file_.escape = '`';
    }
  }

  // Skips comments and blank lines. False at the end of the file.
  bool SkipComments() {
    for (; next_ < lines_.size(); ++next_) {
      const absl::string_view line = absl::StripLeadingAsciiWhitespace(lines_[next_]);
      if (!line.empty() && line.front() != '#') return true;
    }
    return false;
  }

  std::string JoinLines() {
    std::string joined;
    do {
      absl::string_view line = absl::StripTrailingAsciiWhitespace(lines_[next_++]);
      const bool continues = line.back() == file_.escape &&
                             (line.size() == 1 || line[line.size() - 2] != file_.escape);
      absl::StrAppend(&joined, line.substr(0, line.size() - (continues ? 1 : 0)));
      if (!continues) break;
    } while (SkipComments());
    return joined;
  }

  absl::Status ReadInstruction(Words words, int line) {
    std::string keyword = TakeKeyword(words);
    if (keyword == "FROM") return ReadFrom(std::move(words), line);
    if (file_.stages.empty()) {
      if (keyword == "ARG")
        file_.arguments.insert(file_.arguments.end(), words.begin(), words.end());
      return absl::OkStatus();
    }
    const bool inherited = keyword == "ONBUILD";
    if (inherited) keyword = TakeKeyword(words);
    if (keyword != "RUN" && keyword != "COPY" && keyword != "ADD") return absl::OkStatus();
    Dockerfile::Stage& stage = file_.stages.back();
    for (const std::string& quoted : TakeFlags(words)) {
      const std::pair<std::string, std::string> flag =
          absl::StrSplit(Unquote(quoted), absl::MaxSplits('=', 1));
      std::string name;
      if (flag.first == "--from") name = flag.second;
      if (flag.first == "--mount") name = registry::ParseAttributes(flag.second)["from"];
      if (name.empty()) continue;
      (inherited ? stage.inherited_sources : stage.sources).push_back({name, line});
    }
    return SkipHeredocs(words);
  }

  absl::Status ReadFrom(Words words, int line) {
    Words flags = TakeFlags(words);
    const bool named = words.size() == 3 && absl::EqualsIgnoreCase(words[1], "AS");
    if (words.size() != 1 && !named) return Refusal("expected FROM IMAGE or FROM IMAGE AS NAME");
    file_.stages.push_back({.name = named ? absl::AsciiStrToLower(words[2]) : "",
                            .base = words[0],
                            .flags = std::move(flags),
                            .line = line,
                            .last_line = static_cast<int>(next_)});
    return absl::OkStatus();
  }

  absl::Status SkipHeredocs(const Words& words) {
    for (absl::string_view word : words) {
      while (!word.empty() && absl::ascii_isdigit(word.front())) word.remove_prefix(1);
      if (!absl::ConsumePrefix(&word, "<<") || absl::StrContains(word, '<')) continue;
      const bool strips_tabs = absl::ConsumePrefix(&word, "-");
      const std::string end = ExpandWord(word, {}, '\\', budget_).value_or("");
      for (bool ended = end.empty(); !ended;) {
        if (next_ == lines_.size()) return Refusal("no line ends the heredoc ", Quote(end));
        absl::string_view line = lines_[next_++];
        while (strips_tabs && absl::StartsWith(line, "\t")) line.remove_prefix(1);
        ended = line == end;
      }
    }
    return absl::OkStatus();
  }

  std::vector<absl::string_view> lines_;
  size_t next_ = 0;
  Dockerfile file_;
  ExpansionBudget budget_;
};

}  // namespace

absl::StatusOr<Dockerfile> Dockerfile::Parse(absl::string_view text) {
  return Parser(text).Parse();
}

}  // namespace buildml::server
