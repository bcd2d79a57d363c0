#include "common/pipeline/selector.h"

#include <algorithm>
#include <array>
#include <functional>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "common/pipeline/diagnostics.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kMostListed = 10;

std::vector<absl::string_view> Words(absl::string_view text) {
  return absl::StrSplit(text, absl::ByAnyChar("[],/ "), absl::SkipEmpty());
}

// Whether `word` is a job's name, an "axis=value" or a value in `name`.
bool NameHasWord(absl::string_view name, absl::string_view word) {
  return absl::StrContains(name, word) &&
         std::ranges::any_of(Words(name), [word](absl::string_view part) {
           return part == word || part.substr(part.find('=') + 1) == word;
         });
}

absl::Status NoMatch(std::vector<std::string> names, absl::string_view selector) {
  std::erase(names, "");
  std::vector<std::string> plain_names(names.size());
  std::ranges::transform(names, plain_names.begin(), PlainName);
  plain_names.erase(std::unique(plain_names.begin(), plain_names.end()), plain_names.end());
  const std::string suggestion = DidYouMean(selector, plain_names);
  return absl::NotFoundError(absl::StrCat(
      "no job matches ", Quote(selector), suggestion.empty() ? ";" : suggestion,
      names.empty() ? " there are no jobs" : " the jobs are ", ListSome(names, kMostListed)));
}

}  // namespace

std::string PlainName(absl::string_view name) {
  std::string plain;
  bool in_brackets = false;
  for (const char c : name) {
    if (c == '[' || c == ']') {
      in_brackets = c == '[';
    } else if (!in_brackets) {
      plain.push_back(c);
    }
  }
  return plain;
}

absl::StatusOr<std::vector<int>> SelectJobs(const std::vector<std::string>& names,
                                            absl::string_view selector) {
  std::vector<absl::string_view> words = Words(selector);
  std::ranges::sort(words);
  words.erase(std::unique(words.begin(), words.end()), words.end());
  if (words.empty()) return NoMatch(names, selector);
  const std::string as_caller = absl::StrCat(selector, "/");
  const std::array<std::function<bool(const std::string&)>, 4> rules = {
      [&](const std::string& name) { return name == selector; },
      [&](const std::string& name) { return absl::StartsWith(PlainName(name) + "/", as_caller); },
      [&](const std::string& name) {
        return std::ranges::all_of(words, [&name](auto word) { return NameHasWord(name, word); });
      },
      [&](const std::string& name) {
        return std::ranges::all_of(words,
                                   [&name](auto word) { return absl::StrContains(name, word); });
      }};
  for (const auto& matches : rules) {
    std::vector<int> selected;
    for (size_t i = 0; i < names.size(); ++i) {
      WorkBudget::Checkpoint();
      if (matches(names[i])) selected.push_back(static_cast<int>(i));
    }
    if (!selected.empty()) return selected;
  }
  return NoMatch(names, selector);
}

absl::StatusOr<int> SelectJob(const std::vector<std::string>& names, absl::string_view selector) {
  ASSIGN_OR_RETURN(const std::vector<int> selected, SelectJobs(names, selector));
  if (selected.size() == 1) return selected[0];
  std::vector<std::string> matched;
  matched.reserve(selected.size());
  for (const int index : selected) matched.push_back(names[index]);
  return absl::InvalidArgumentError(absl::StrCat(Quote(selector), " matches ", matched.size(),
                                                 " jobs: ", ListSome(matched, kMostListed)));
}

}  // namespace buildml::pipeline
