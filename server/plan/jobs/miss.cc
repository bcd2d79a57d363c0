#include "server/plan/jobs/miss.h"

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/text.h"
#include "server/plan/jobs/key.h"
#include "server/storage/db/executions.h"
#include "server/storage/git/trees.h"

namespace buildml::server {
namespace {

constexpr size_t kMostDifferences = 20;

using Files = std::map<std::string, const git::TreeEntry*>;

// The files of the run's own repository that a job saw.
absl::StatusOr<Files> FilesOf(Trees& trees, const v1::JobSpec& spec) {
  std::vector<v1::Checkout> checkouts(spec.checkouts().begin(), spec.checkouts().end());
  std::vector<std::string> patterns(spec.sources().begin(), spec.sources().end());
  if (patterns.empty()) {
    patterns = {"**"};
    for (v1::Checkout& checkout : checkouts) checkout.set_filtered(checkout.path().empty());
  }
  ASSIGN_OR_RETURN(const PathFilter filter, PathFilter::Parse(patterns));
  return trees.Select(checkouts, filter);
}

std::string DescribeChange(const git::TreeEntry& before, const git::TreeEntry& after) {
  if (before.mode != after.mode) {
    return absl::StrCat("changed mode from ", before.mode, " to ", after.mode);
  }
  if (!after.is_submodule()) return "changed";
  return absl::StrCat("moved from commit ", before.id.substr(0, 12), " to ",
                      after.id.substr(0, 12));
}

absl::StatusOr<std::vector<std::string>> ChangedFiles(Trees& trees, const v1::JobSpec& before,
                                                      const v1::JobSpec& after) {
  ASSIGN_OR_RETURN(Files old_files, FilesOf(trees, before));
  ASSIGN_OR_RETURN(const Files new_files, FilesOf(trees, after));
  std::vector<std::string> lines;
  const auto add = [&lines](const std::string& path, const std::string& change) {
    lines.push_back(absl::StrCat("source ", Printable(path), " ", change));
  };
  for (const auto& [path, entry] : new_files) {
    const auto old = old_files.extract(path);
    if (old.empty()) {
      add(path, "was added");
    } else if (old.mapped()->id != entry->id || old.mapped()->mode != entry->mode) {
      add(path, DescribeChange(*old.mapped(), *entry));
    }
  }
  for (const auto& [path, entry] : old_files) add(path, "was removed");
  return lines;
}

// The tags that differ in the checkout whose tags have the key part `part`.
std::vector<std::string> ChangedTags(const v1::JobSpec& before, const v1::JobSpec& after,
                                     const std::string& part) {
  const std::string where = part.substr(std::string_view(kTagsPart).size());
  const auto has_part = [&where](const v1::Checkout& checkout) {
    return where == (checkout.path().empty() ? "" : " in " + checkout.path());
  };
  std::map<std::string, std::pair<std::string, std::string>> ids;
  for (const v1::Checkout& checkout : before.checkouts()) {
    if (!has_part(checkout)) continue;
    for (const v1::Tag& tag : checkout.tags()) ids[tag.name()].first = tag.object_id();
  }
  for (const v1::Checkout& checkout : after.checkouts()) {
    if (!has_part(checkout)) continue;
    for (const v1::Tag& tag : checkout.tags()) ids[tag.name()].second = tag.object_id();
  }
  std::vector<std::string> lines;
  for (const auto& [name, id] : ids) {
    if (id.first == id.second) continue;
    const char* const change = id.first.empty()    ? " was added"
                               : id.second.empty() ? " was removed"
                                                   : " was moved";
    lines.push_back(absl::StrCat("tag ", name, where, change));
  }
  return lines;
}

// Says what became of earlier executions with the very same key. Empty if there were none.
absl::StatusOr<std::string> FateOfSameKey(Database& database, const records::ExecutionPlan& plan,
                                          ExecutionId before) {
  ASSIGN_OR_RETURN(const std::vector<EarlierExecution> earlier,
                   ExecutionsWithKey(database, plan.key(), before));
  std::string elsewhere;
  for (const EarlierExecution& execution : earlier) {
    const std::string same = absl::StrCat("run ", Raw(execution.run), " had the same key");
    if (execution.scope != plan.spec().scope() && execution.scope != kProtectedScope) {
      if (!execution.is_result || !elsewhere.empty()) continue;
      elsewhere = absl::StrCat(same, ", but in scope ", execution.scope, ", which scope ",
                               plan.spec().scope(), " may not read");
      continue;
    }
    ASSIGN_OR_RETURN(const records::ExecutionRecord record, ReadExecution(database, execution.id));
    if (!Succeeded(record.outcome()) || record.stopping()) {
      return absl::StrCat(same, ", but its build did not succeed, and failures are never cached");
    }
    if (execution.expired) return absl::StrCat(same, ", but retention has removed its result");
    if (record.has_outcome()) return absl::StrCat(same, ", but its result was evicted");
  }
  return elsewhere;
}

}  // namespace

std::vector<std::string> DescribeDifferences(Trees& trees, const records::ExecutionPlan& before,
                                             const records::ExecutionPlan& after) {
  std::vector<std::string> lines;
  bool source_changed = false;
  for (const Difference& difference : Differences(before, after)) {
    source_changed = source_changed || difference.part == kSourcesPart ||
                     difference.part == kCommitPart || difference.part == kSnapshotPart;
    if (difference.part == kTagsPart ||
        difference.part.starts_with(kTagsPart + std::string(" in "))) {
      for (std::string& line : ChangedTags(before.spec(), after.spec(), difference.part)) {
        lines.push_back(std::move(line));
      }
    } else if (difference.part != kSourcesPart) {
      lines.push_back(difference.text);
    }
  }
  if (!source_changed) return lines;
  const absl::StatusOr<std::vector<std::string>> files =
      ChangedFiles(trees, before.spec(), after.spec());
  if (!files.ok()) {
    lines.push_back(
        absl::StrCat("the source changed, and cannot be compared: ", files.status().message()));
  } else {
    lines.insert(lines.end(), files->begin(), files->end());
  }
  return lines;
}

absl::StatusOr<v1::CacheExplanation> ExplainMiss(const PlanDeps& deps,
                                                 const records::ExecutionPlan& plan,
                                                 ExecutionId before) {
  v1::CacheExplanation out;
  ASSIGN_OR_RETURN(*out.mutable_summary(), deps.readers.Get(FateOfSameKey, plan, before));
  if (!out.summary().empty()) return out;
  ASSIGN_OR_RETURN(const std::vector<records::ExecutionPlan> candidates,
                   deps.readers.Get(ResultsLike, plan, before));
  if (candidates.empty()) {
    out.set_summary("the job has no earlier result that this scope may read");
    return out;
  }
  // The nearest result has the fewest differing parts, and among those is the newest.
  const records::ExecutionPlan& nearest = *std::min_element(
      candidates.begin(), candidates.end(), [&plan](const auto& a, const auto& b) {
        return Differences(a, plan).size() < Differences(b, plan).size();
      });
  Trees trees(deps.mirrors);
  std::vector<std::string> lines = DescribeDifferences(trees, nearest, plan);
  if (lines.size() > kMostDifferences) {
    const std::string more = absl::StrCat("and ", lines.size() - kMostDifferences + 1, " more");
    lines.resize(kMostDifferences);
    lines.back() = more;
  }
  out.set_nearest_run_id(nearest.run_id());
  out.set_summary(absl::StrCat("it differs from the nearest earlier result, ", nearest.job(),
                               " of run ", nearest.run_id()));
  out.mutable_differences()->Assign(lines.begin(), lines.end());
  return out;
}

absl::StatusOr<std::optional<v1::CacheExplanation>> ExplainCache(const PlanDeps& deps,
                                                                 const records::JobRecord& job) {
  const ExecutionId id{job.job().execution_id()};
  if (id == ExecutionId{}) return std::nullopt;
  ASSIGN_OR_RETURN(const records::ExecutionPlan plan, deps.readers.Get(ReadExecutionPlan, id));
  const std::string builder = absl::StrCat(plan.job(), " of run ", plan.run_id());
  v1::CacheExplanation out;
  if (job.job().cached()) {
    out.set_summary(absl::StrCat("cached: built by ", builder, ", in scope ", plan.spec().scope()));
    return out;
  }
  out.set_summary(job.miss_reason());
  if (out.summary().empty()) {
    ASSIGN_OR_RETURN(out, ExplainMiss(deps, plan, id));
  }
  const std::string shares = job.job().shared() ? "; it shares the build of " + builder : "";
  out.set_summary(absl::StrCat("not cached: ", out.summary(), shares));
  return out;
}

}  // namespace buildml::server
