// The part of Run and Runs that puts the cells of a computed matrix in the place of their
// placeholder, and takes them away again for a retry.
//
// A job keeps its index for good. New cells are appended, each with the index of its placeholder as
// its `position`, and the `needs` of the jobs after them are rewritten. A placeholder that has
// grown stays as a job that succeeded and is `replaced`. It keeps its own needs, so that a retry of
// one of those reaches it. A cell that such a retry takes away is `replaced` and skipped.

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/status.h"
#include "common/pipeline/pipeline.h"
#include "common/pipeline/selector.h"
#include "server/scheduler/runs.h"

namespace buildml::server {
namespace {

using Indices = google::protobuf::RepeatedField<int32_t>;

// `indices`, each passed through `change`, and `more`: ascending and without repeats.
Indices Renumbered(const Indices& indices, absl::FunctionRef<int(int)> change,
                   std::set<int> more = {}) {
  std::set<int> changed = std::move(more);
  for (const int index : indices) changed.insert(change(index));
  return {changed.begin(), changed.end()};
}

absl::Status ExpandsDifferently() {
  return absl::FailedPreconditionError(
      "this version of the server expands the pipeline differently; start a new run");
}

}  // namespace

bool IsDropped(const v1::Job& job) {
  return job.replaced() && job.state() != v1::JOB_STATE_SUCCEEDED;
}

std::vector<int> PipelineOrder(int size, absl::FunctionRef<const records::JobRecord&(int)> job) {
  std::vector<int> stack;
  std::map<int, std::vector<int>> cells;
  for (int index = size - 1; index >= 0; --index) {
    const records::JobRecord& record = job(index);
    (record.has_position() ? cells[record.position()] : stack).push_back(index);
  }
  std::vector<int> order;
  order.reserve(size);
  while (!stack.empty()) {
    order.push_back(stack.back());
    stack.pop_back();
    if (const auto own = cells.find(order.back()); own != cells.end()) {
      stack.insert(stack.end(), own->second.begin(), own->second.end());
    }
  }
  return order;
}

// Where the jobs of a grown graph go among those of the run.
struct Run::Merge {
  // By a job's place in the grown graph, its index in the run. The new cells get the next ones.
  std::vector<int> indices;
  // For each new cell, in order, the index of the placeholder whose place it takes.
  std::vector<int> placeholders;
  // The placeholders that the grown graph no longer has, by name.
  std::map<std::string, int> leaving;
};

absl::StatusOr<Run::Merge> Run::PlanMerge(const std::vector<records::JobRecord>& grown) const {
  Merge merge;
  std::vector<int> ranks(jobs_.size());
  for (int rank = 0; rank < size(); ++rank) {
    const v1::Job& present = job(order_[rank]).job();
    ranks[order_[rank]] = rank;
    if (!present.replaced()) merge.leaving[present.name()] = order_[rank];
  }
  for (const records::JobRecord& record : grown) {
    const auto kept = merge.leaving.extract(record.job().name());
    merge.indices.push_back(kept.empty() ? -1 : kept.mapped());
    if (!kept.empty() && job(kept.mapped()).job().placeholder() != record.job().placeholder()) {
      return ExpandsDifferently();
    }
  }
  for (const auto& [name, index] : merge.leaving) {
    if (!job(index).job().placeholder()) return ExpandsDifferently();
  }
  int last_rank = 0;
  for (size_t place = 0; place < grown.size(); ++place) {
    int anchor = merge.indices[place];
    if (anchor < 0) {
      const std::string& name = grown[place].job().name();
      for (size_t end = name.find('['); anchor < 0 && end != std::string::npos;
           end = name.find('[', end + 1)) {
        const auto found = merge.leaving.find(name.substr(0, end));
        if (found != merge.leaving.end()) anchor = found->second;
      }
      merge.indices[place] = size() + static_cast<int>(merge.placeholders.size());
      merge.placeholders.push_back(anchor);
    }
    // Keeping the graph's order is what keeps every need before the jobs that have it.
    if (anchor < 0 || ranks[anchor] < last_rank) return ExpandsDifferently();
    last_rank = ranks[anchor];
  }
  return merge;
}

absl::Status Run::Grow(int placeholder, const std::string& matrix,
                       const std::vector<records::JobRecord>& grown, const Unpaired& unpaired,
                       absl::Time now) {
  ASSIGN_OR_RETURN(const Merge merge, PlanMerge(grown));
  if (!merge.leaving.contains(job(placeholder).job().name())) return ExpandsDifferently();
  const int first_new = size();
  AddCells(grown, merge);
  EditJob(placeholder).set_matrix(matrix);
  for (const auto& [name, index] : merge.leaving) {
    v1::Job& old = *EditJob(index).mutable_job();
    old.set_replaced(true);
    old.set_state(v1::JOB_STATE_SUCCEEDED);
    old.clear_reason();
    old.clear_failure();
    *old.mutable_end_time() = ToProto(now);
  }
  std::map<std::string, int> has_grown;
  for (int index = 0; index < first_new; ++index) {
    const v1::Job& old = job(index).job();
    if (old.replaced() && !IsDropped(old)) has_grown[old.name()] = index;
  }
  const auto index_of = [&merge](int place) { return merge.indices[place]; };
  for (size_t place = 0; place < grown.size(); ++place) {
    const int index = merge.indices[place];
    std::set<int> also_optional;
    if (const auto names = unpaired.find(job(index).job().name()); names != unpaired.end()) {
      for (const std::string& name : names->second) {
        if (has_grown.contains(name)) also_optional.insert(has_grown.at(name));
      }
    }
    std::set<int> also_needed = also_optional;
    // A placeholder still depends on the matrix that it followed, should that be computed again.
    if (index < first_new && job(index).job().placeholder()) {
      for (const int need : job(index).needs()) {
        if (job(need).job().replaced()) also_needed.insert(need);
      }
    }
    const Indices needs = Renumbered(grown[place].needs(), index_of, std::move(also_needed));
    const Indices optional =
        Renumbered(grown[place].optional_needs(), index_of, std::move(also_optional));
    // A placeholder that stays may have stopped following another, or learnt where it publishes.
    const bool differs = job(index).job().placeholder() &&
                         (job(index).release_group() != grown[place].release_group() ||
                          job(index).checks_status() != grown[place].checks_status());
    if (index >= first_new || differs || !absl::c_equal(needs, job(index).needs()) ||
        !absl::c_equal(optional, job(index).optional_needs())) {
      records::JobRecord& record = EditJob(index);
      *record.mutable_needs() = needs;
      *record.mutable_optional_needs() = optional;
      if (!differs) continue;
      record.set_release_group(grown[place].release_group());
      record.set_checks_status(grown[place].checks_status());
    }
  }
  Link();
  // A cancelled run goes on saying why it has not ended.
  const std::string reason = run().reason();
  Start(now);
  if (!HasEnded(run().state())) Edit().mutable_run()->set_reason(reason);
  return absl::OkStatus();
}

void Run::AddCells(const std::vector<records::JobRecord>& grown, const Merge& merge) {
  const int first_new = size();
  // The run's number for each of the graph's groups, which are numbered afresh in each graph.
  std::map<int, int> groups;
  int next_group = 0;
  absl::flat_hash_map<std::string, int> dropped;
  for (int index = 0; index < first_new; ++index) {
    next_group = std::max(next_group, job(index).group() + 1);
    if (IsDropped(job(index).job())) dropped[job(index).job().name()] = index;
  }
  for (size_t place = 0; place < grown.size(); ++place) {
    const int index = merge.indices[place];
    if (index < first_new) groups.try_emplace(grown[place].group(), job(index).group());
  }
  std::map<std::string, int> cancelled;
  for (const auto& [name, index] : merge.leaving) {
    if (state(index) == v1::JOB_STATE_CANCELLED) cancelled[pipeline::PlainName(name)] = index;
  }
  for (size_t place = 0; place < grown.size(); ++place) {
    const int index = merge.indices[place];
    if (index < first_new) continue;
    records::JobRecord record = grown[place];
    v1::Job& cell = *record.mutable_job();
    const int placeholder = merge.placeholders[index - first_new];
    cell.set_index(index);
    record.set_position(placeholder);
    const auto [group, is_new] = groups.try_emplace(record.group(), next_group);
    if (is_new) ++next_group;
    record.set_group(group->second);
    record.set_bypass_cache(job(placeholder).bypass_cache());
    if (const auto earlier = dropped.find(cell.name()); earlier != dropped.end()) {
      *record.mutable_earlier_execution_ids() = job(earlier->second).earlier_execution_ids();
      record.set_bypass_cache(job(earlier->second).bypass_cache());
    }
    // Cancelling a placeholder cancels the cells that it stands for.
    const auto own = cancelled.find(pipeline::PlainName(cell.name()));
    const v1::Job& standing = job(own == cancelled.end() ? placeholder : own->second).job();
    if (standing.state() == v1::JOB_STATE_CANCELLED) {
      cell.set_state(v1::JOB_STATE_CANCELLED);
      cell.set_failure(v1::FAILURE_KIND_CANCELLED);
      cell.set_reason(standing.reason());
      *cell.mutable_end_time() = standing.end_time();
    }
    jobs_.emplace_back().record = std::move(record);
  }
}

std::vector<int> Run::WithCells(std::vector<int> jobs) const {
  for (size_t next = 0; next < jobs.size(); ++next) {
    const std::vector<int>& cells = jobs_[jobs[next]].cells;
    jobs.insert(jobs.end(), cells.begin(), cells.end());
  }
  return jobs;
}

void Run::DropCells(const std::set<int>& reset) {
  bool any = false;
  for (const int index : reset) {
    if (!job(index).job().placeholder()) continue;
    records::JobRecord& record = EditJob(index);
    record.clear_matrix();
    record.mutable_job()->set_reason(kAwaitsMatrix);
    any = true;
  }
  if (!any) return;
  for (const int index : reset) {
    if (!job(index).has_position() || !reset.contains(job(index).position())) continue;
    v1::Job& cell = *EditJob(index).mutable_job();
    cell.set_replaced(true);
    cell.set_state(v1::JOB_STATE_SKIPPED);
    cell.set_reason("a retry has its matrix computed again");
  }
  const auto standing_for = [this](int index) {
    while (IsDropped(job(index).job())) index = job(index).position();
    return index;
  };
  for (const int index : reset) {
    if (IsDropped(job(index).job())) continue;
    records::JobRecord& record = EditJob(index);
    *record.mutable_needs() = Renumbered(record.needs(), standing_for);
    *record.mutable_optional_needs() = Renumbered(record.optional_needs(), standing_for);
  }
  Link();
}

void Run::LinkLaterNeeds(int index) {
  const records::JobRecord& record = job(index);
  if (!record.job().placeholder() || record.job().replaced()) return;
  const std::set<int> needs(record.needs().begin(), record.needs().end());
  std::vector<int>& later = jobs_[index].later_needs;
  for (const int need : record.optional_needs()) {
    if (!needs.contains(need)) later.push_back(need);
  }
  // After a retry the record may name a placeholder that has grown since, so this adds its cells.
  for (size_t next = 0; next < later.size(); ++next) {
    Job& need = jobs_[later[next]];
    need.later_dependents.push_back(index);
    later.insert(later.end(), need.cells.begin(), need.cells.end());
  }
}

void Run::JoinReleaseGroups(int placeholder) {
  const records::JobRecord& record = job(placeholder);
  std::vector<bool> is_before;
  for (auto& [group, members] : release_groups_) {
    if (group == record.release_group() ||
        !pipeline::MayPublishTo(record.job().name(), record.release_group(), group)) {
      continue;
    }
    if (is_before.empty()) {
      is_before.resize(jobs_.size());
      for (auto index = order_.rbegin(); index != order_.rend(); ++index) {
        if (*index != placeholder && !is_before[*index]) continue;
        for (const int need : job(*index).needs()) is_before[need] = true;
      }
    }
    // A release that the matrix itself waits for cannot wait for the matrix.
    if (absl::c_any_of(members, [&is_before](int member) -> bool { return is_before[member]; })) {
      continue;
    }
    members.push_back(placeholder);
    jobs_[placeholder].other_release_groups.push_back(group);
  }
}

void Runs::Grow(JobRef job, const Prepared::Grown& grown, absl::Time now) {
  Run& run = Open(job.run);
  // A retry may have taken away cells that the answer counts on.
  if (grown.run_attempt != run.run().attempt()) return Order(job, prepare_);
  absl::Status status =
      AdmitJobs(run.record(), std::ssize(grown.jobs) - run.run().counts().total());
  if (status.ok()) status = run.Grow(job.index, grown.matrix, grown.jobs, grown.unpaired, now);
  if (!status.ok()) {
    return Fail(job, Failure(v1::FAILURE_KIND_SETUP, std::string(status.message())), now);
  }
  run.Edit().set_graph_bytes(grown.graph_size.count());
  for (int index = 0; index < run.size(); ++index) {
    if (run.job(index).job().replaced()) request_ids_.erase({job.run, index});
  }
}

}  // namespace buildml::server
