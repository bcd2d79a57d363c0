#include "server/plan/jobs/cell_choice.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "common/pipeline/selector.h"

namespace buildml::server {
namespace {

std::set<std::string> WordsOfName(const std::string& name) {
  return absl::StrSplit(name, absl::ByAnyChar("[],/ "), absl::SkipEmpty());
}

// The placeholders that may get a cell which `selector` matches, by a value that is not known yet.
// `matches` are the cells that it matches now.
std::vector<int> OpenPlaceholders(const std::vector<pipeline::Cell>& cells,
                                  const std::string& selector, const std::vector<int>& matches) {
  if (std::ranges::none_of(cells, &pipeline::Cell::placeholder)) return {};
  const std::set<std::string> words = WordsOfName(selector);
  if (!matches.empty()) {
    const pipeline::Cell& first = cells[matches.front()];
    const std::string job = pipeline::PlainName(first.name);
    const auto is_in_job = [&job](const std::string& word) { return absl::StrContains(job, word); };
    if (first.name == selector || std::ranges::all_of(words, is_in_job)) return {};
  }
  std::set<std::string> jobs;
  for (const pipeline::Cell& cell : cells) jobs.merge(WordsOfName(pipeline::PlainName(cell.name)));
  // The words that name a job. The others may be values.
  std::set<std::string> named;
  for (const std::string& word : words) {
    if (jobs.contains(word)) named.insert(word);
  }
  const bool is_misspelt = named.empty() && matches.empty() &&
                           (absl::StrContains(selector, '[') ||
                            !DidYouMean(selector, {jobs.begin(), jobs.end()}).empty());
  if (words.empty() || is_misspelt) return {};
  std::vector<int> open;
  for (int index = 0; index < std::ssize(cells); ++index) {
    if (cells[index].placeholder &&
        std::ranges::includes(WordsOfName(pipeline::PlainName(cells[index].name)), named)) {
      open.push_back(index);
    }
  }
  return open;
}

absl::StatusOr<std::vector<bool>> NamedCells(const std::vector<pipeline::Cell>& cells,
                                             const std::vector<std::string>& only) {
  std::vector<bool> named(cells.size(), only.empty());
  for (const std::string& selector : only) {
    const absl::StatusOr<std::vector<int>> matches = SelectCells(cells, selector);
    if (!matches.ok()) return absl::InvalidArgumentError(matches.status().message());
    for (const int index : *matches) named[index] = true;
  }
  return named;
}

void AddNeededCells(const std::vector<pipeline::Cell>& cells, std::vector<bool>& chosen) {
  for (size_t index = cells.size(); index-- > 0;) {
    if (!chosen[index]) continue;
    for (const int need : cells[index].needs) chosen[need] = true;
    for (const int need : cells[index].later_needs) chosen[need] = true;
  }
}

}  // namespace

absl::StatusOr<std::vector<int>> SelectCells(const std::vector<pipeline::Cell>& cells,
                                             const std::string& selector) {
  std::vector<std::string> names;
  names.reserve(cells.size());
  for (const pipeline::Cell& cell : cells) names.push_back(cell.name);
  const absl::StatusOr<std::vector<int>> found = pipeline::SelectJobs(names, selector);
  std::vector<int> matches = found.value_or(std::vector<int>());
  std::vector<int> more = OpenPlaceholders(cells, selector, matches);
  // The whole name of a call's placeholder stands for the jobs that it calls too.
  if (matches.size() == 1 && cells[matches[0]].placeholder) {
    const std::string call = names[matches[0]] + "/";
    for (int next = matches[0] + 1; next < std::ssize(names) && names[next].starts_with(call);
         ++next) {
      more.push_back(next);
    }
  }
  matches.insert(matches.end(), more.begin(), more.end());
  if (matches.empty()) return found.status();
  return matches;
}

absl::StatusOr<std::vector<bool>> ChooseCells(const std::vector<pipeline::Cell>& cells,
                                              const std::vector<std::string>& only) {
  ASSIGN_OR_RETURN(std::vector<bool> chosen, NamedCells(cells, only));
  AddNeededCells(cells, chosen);
  return chosen;
}

absl::StatusOr<std::vector<bool>> ChooseGrownCells(const std::vector<pipeline::Cell>& cells,
                                                   const std::vector<std::string>& only,
                                                   const std::vector<std::string>& present) {
  absl::StatusOr<std::vector<bool>> chosen = NamedCells(cells, only);
  if (!chosen.ok()) return Annotate(chosen.status(), "--only");
  std::set<std::string> leaving(present.begin(), present.end());
  std::vector<bool> stays(cells.size());
  for (size_t index = 0; index < cells.size(); ++index) {
    stays[index] = leaving.erase(cells[index].name) != 0;
  }
  for (size_t index = 0; index < cells.size(); ++index) {
    const std::string& name = cells[index].name;
    bool is_new = false;
    for (size_t end = name.find('['); end != std::string::npos; end = name.find('[', end + 1)) {
      WorkBudget::Checkpoint();
      is_new = is_new || leaving.contains(name.substr(0, end));
    }
    (*chosen)[index] = stays[index] || (is_new && (*chosen)[index]);
  }
  AddNeededCells(cells, *chosen);
  return chosen;
}

}  // namespace buildml::server
