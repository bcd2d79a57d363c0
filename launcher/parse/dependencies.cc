#include "launcher/parse/dependencies.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace buildml::launcher {

std::optional<Words> ParseDependencies(absl::string_view text) {
  const size_t colon = text.find(':');
  if (colon == absl::string_view::npos) return std::nullopt;
  Words files(1);
  for (size_t i = colon + 1; i < text.size() && text[i] != '\n'; ++i) {
    const absl::string_view pair = text.substr(i, 2);
    if (IsAnyOf(pair, {"\\ ", "\\\t", "\\#", "$$"})) {
      files.back() += text[++i];
    } else if (pair == "\\\n" || text[i] == ' ' || text[i] == '\t') {
      if (pair == "\\\n") ++i;
      if (!files.back().empty()) files.emplace_back();
    } else {
      files.back() += text[i];
    }
  }
  if (files.back().empty()) files.pop_back();
  return files;
}

std::string QuoteForMake(absl::string_view name) {
  return absl::StrReplaceAll(name, {{" ", "\\ "}, {"\t", "\\\t"}, {"#", "\\#"}, {"$", "$$"}});
}

std::string RenderDependencies(const Words& targets, const Words& files, bool empty_rules) {
  std::string text = absl::StrJoin(targets, " ") + ":";
  for (const std::string& file : files) absl::StrAppend(&text, " \\\n ", QuoteForMake(file));
  text += "\n";
  for (size_t i = 1; empty_rules && i < files.size(); ++i) {
    absl::StrAppend(&text, QuoteForMake(files[i]), ":\n");
  }
  return text;
}

}  // namespace buildml::launcher
