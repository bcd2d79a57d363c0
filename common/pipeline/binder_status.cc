// The part of Binder that is about how the jobs before a cell have ended.

#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/pipeline/binder.h"
#include "common/pipeline/job_status.h"

namespace buildml::pipeline {

Value Binder::Result(const std::vector<const Instance*>& upstreams) {
  if (bindings_ == nullptr) return Value::Unknown();
  std::string result = "skipped";
  for (const Instance* instance : upstreams) {
    for (int cell = instance->first_cell; cell < instance->end_cell; ++cell) {
      const Upstream* upstream = UpstreamOf(cell);
      if (upstream == nullptr) return Value::Unknown();
      if (upstream->result == "failure") return Value::Text("failure");
      if (result != "cancelled" && upstream->result != "skipped") result = upstream->result;
    }
  }
  return Value::Text(result);
}

// The walk keeps to the instance's own file, so a called job sees only the jobs that were called
// with it. It has a stack of its own, as a chain can be thousands of jobs long.
const Binder::Ancestry* Binder::AncestryOf(const Instance& instance) {
  if (const auto known = ancestries_.find(&instance); known != ancestries_.end()) {
    return &known->second;
  }
  Ancestry ancestry;
  // An instance whose needs are to be looked at, and whether skips among them are forgiven.
  using Visit = std::pair<const Instance*, bool>;
  std::vector<Visit> unseen = {{&instance, false}};
  std::set<Visit> seen;
  while (!unseen.empty()) {
    const auto [next, forgiven] = unseen.back();
    unseen.pop_back();
    // A placeholder also comes after the matrix that its `from` names, which it need not need.
    if (const Instance* leader = next->leader;
        leader != nullptr && leader->call == next->call && seen.emplace(leader, true).second) {
      const Upstream* upstream = UpstreamOf(leader->first_cell);
      if (upstream == nullptr) return nullptr;
      ancestry.Add(leader->name.text(), *upstream, /*may_skip=*/true);
      unseen.emplace_back(leader, true);
    }
    for (size_t i = 0; i < next->needs.size(); ++i) {
      const Need& need = next->job->needs[i];
      for (const Instance* before : next->needs[i]) {
        const Visit visit = {before, forgiven || need.optional};
        if (!seen.insert(visit).second) continue;
        // A cell that ran without a status function has nothing but successes before it.
        bool ran_plainly = !before->checks_status && before->callee == nullptr;
        for (int cell = before->first_cell; cell < before->end_cell; ++cell) {
          const Upstream* upstream = UpstreamOf(cell);
          if (upstream == nullptr) return nullptr;
          const bool may_skip = forgiven || IsOptional(need, *before, cell);
          ancestry.Add(before->name.text(), *upstream, may_skip);
          if (upstream->rejected ||
              (before->job->is_gate && upstream->result != "success" &&
               (upstream->result != "skipped" || (!may_skip && HoldsAfterSuccess(*before))))) {
            ancestry.unapproved = before->name.text();
          }
          ran_plainly &= upstream->result == "success" || upstream->result == "failure";
        }
        if (!ran_plainly) unseen.push_back(visit);
      }
    }
  }
  return &(ancestries_[&instance] = std::move(ancestry));
}

void Binder::Ancestry::Add(const std::string& name, const Upstream& cell, bool may_skip) {
  if (cell.result == "success" || cell.allowed_failure || (cell.result == "skipped" && may_skip)) {
    return;
  }
  const bool is_failure = cell.result == "failure";
  // A failure says more than a cancel, and a cancel more than a skip.
  if (obstacle.empty() || (!failed && cell.result != "skipped")) {
    obstacle = absl::StrCat(name, ", which ", is_failure ? "failed" : "was " + cell.result);
  }
  failed |= is_failure;
  cancelled |= cell.result == "cancelled";
}

Value Binder::StatusOf(const Instance& instance, Operation function) {
  if (bindings_ == nullptr) return Value::Unknown();
  if (function == Operation::kCancelled) return Value::Bool(bindings_->run_cancelled);
  const Ancestry* ancestry = AncestryOf(instance);
  if (ancestry == nullptr) return Value::Unknown();
  if (function == Operation::kFailure) return Value::Bool(ancestry->failed);
  return Value::Bool(ancestry->obstacle.empty() && !bindings_->run_cancelled);
}

bool Binder::HoldsAfterSuccess(const Instance& instance) const {
  // The condition may read values that a skipped job never wrote.
  Diagnostics ignored;
  Binder binder(submission_, bindings_, ignored);
  Scope scope = binder.LateScope(*instance.call, &instance);
  scope.status = [](Operation function) { return Value::Bool(function == Operation::kSuccess); };
  return Evaluate(instance.job->condition, scope, ignored).truthy();
}

bool Binder::IsHeldBack(const Instance& level) {
  if (bindings_ == nullptr || bound_ == nullptr || !bound_->checks_status) return false;
  const bool checks_status = ChecksStatus(level.job->condition);
  if (checks_status && !Calls(level.job->condition, Operation::kSuccess)) return false;
  const Ancestry* ancestry = AncestryOf(level);
  if (ancestry == nullptr) return true;
  if (ancestry->obstacle.empty()) return false;
  if (checks_status && (ancestry->failed || ancestry->cancelled || bindings_->run_cancelled ||
                        ConditionOf(level).truthy() || !HoldsAfterSuccess(level))) {
    return false;
  }
  diagnostics_.Abort(SkippedBecause("it comes after " + ancestry->obstacle));
  return true;
}

bool Binder::FollowsFault() {
  if (bound_ == nullptr || !bound_->checks_status) return false;
  for (const Instance* level = bound_; level != nullptr; level = level->call->caller) {
    const Ancestry* ancestry = AncestryOf(*level);
    if (ancestry == nullptr || ancestry->failed || ancestry->cancelled) return true;
  }
  return false;
}

bool Binder::IsReleaseWithheld() {
  const JobDefinition& job = *bound_->job;
  if (bindings_ == nullptr || !bound_->checks_status ||
      (!job.Has("publish") && !job.Has("mirror"))) {
    return false;
  }
  std::string obstacle;
  for (const Instance* level = bound_; level != nullptr; level = level->call->caller) {
    const Ancestry* ancestry = AncestryOf(*level);
    if (ancestry == nullptr) return true;
    if (!ancestry->unapproved.empty()) {
      diagnostics_.Abort(SkippedBecause(
          absl::StrCat("it comes after ", ancestry->unapproved, ", which was not approved")));
      return true;
    }
    const bool is_asked_for = ancestry->failed && Calls(level->job->condition, Operation::kFailure);
    if ((ancestry->failed || ancestry->cancelled) && !is_asked_for) obstacle = ancestry->obstacle;
  }
  if (obstacle.empty()) return false;
  diagnostics_.Abort(SkippedBecause(absl::StrCat(
      "it comes after ", obstacle, "; only an \"if\" with failure() releases after a failure")));
  return true;
}

}  // namespace buildml::pipeline
