// The part of Runs that holds jobs to their `max_parallel` and their own `concurrency`.
//
// A job asks for its turn only when it has been prepared and has something to do, so a cache hit
// never waits. It takes all the turns that it needs at once, and while it has them it waits for no
// other job. So turns cannot deadlock.

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/text.h"
#include "common/pipeline/selector.h"
#include "server/scheduler/runs.h"

namespace buildml::server {

std::string Runs::WhyLineIsFull(const Turns::Key& key, const records::JobRecord& job) const {
  const std::set<JobRef>& holders = turns_.Find(key).holders;
  if (holders.empty()) return "";
  if (std::get<RunId>(key) != RunId{}) {
    if (std::ssize(holders) < job.max_parallel()) return "";
    return absl::StrCat("waiting for its turn: max_parallel is ", job.max_parallel());
  }
  const JobRef holder = *holders.rbegin();
  return absl::StrCat(
      "waiting for ", pipeline::PlainName(runs_.at(holder.run).job(holder.index).job().name()),
      " of run ", Raw(holder.run), ", in its concurrency group ", Quote(job.concurrency().group()));
}

std::string Runs::WhyNoTurn(const Run& run, int index) const {
  const records::JobRecord& job = run.job(index);
  std::string why;
  if (job.max_parallel() > 0) why = WhyLineIsFull(Turns::ParallelKey(run, index), job);
  if (why.empty() && job.has_concurrency()) why = WhyLineIsFull(Turns::GroupKey(run, index), job);
  return why;
}

bool Runs::TakeTurns(Run& run, const std::vector<int>& jobs) {
  const auto lacks_turn = [&run](int index) {
    return TakesTurns(run.job(index)) && !run.job(index).has_turn();
  };
  std::string why;
  for (const int index : jobs) {
    if (why.empty() && lacks_turn(index)) why = WhyNoTurn(run, index);
  }
  for (const int index : jobs) {
    if (why.empty()) {
      if (lacks_turn(index)) GiveTurn(run, index);
      continue;
    }
    turns_.Wait(run, index);
    if (run.state(index) != v1::JOB_STATE_QUEUED) {
      Open(run.id()).SetState(index, v1::JOB_STATE_QUEUED, why);
    } else if (run.job(index).job().reason() != why) {
      Open(run.id()).EditJob(index).mutable_job()->set_reason(why);
    }
  }
  return why.empty();
}

void Runs::GiveTurn(Run& run, int index) {
  Open(run.id()).EditJob(index).set_has_turn(true);
  turns_.Hold(run, index);
}

void Runs::GiveUpTurn(Run& run, int index) {
  if (!run.job(index).has_turn()) return;
  Open(run.id()).EditJob(index).clear_has_turn();
  turns_.Leave(run, index);
}

bool Runs::TakeTurnToBuild(Run& run, int index, const Prepared::Work& work) {
  const records::JobRecord& job = run.job(index);
  if (!TakesTurns(job)) return true;
  const bool may_reuse = !work.plan->key().empty() && job.bypass_cache().empty();
  // A stored result takes no turn, except that a concurrency group also orders the moving of tags.
  if (may_reuse && work.result) {
    return !work.release || !job.has_concurrency() || TakeTurns(run, {index});
  }
  // Joining a build starts nothing, so it needs no free turn. In a concurrency group that holds
  // only for the build that has the turn.
  const Execution* const shared = may_reuse ? executions_.FindShared(*work.plan) : nullptr;
  bool joins = shared != nullptr;
  if (joins && job.has_concurrency()) {
    const std::set<JobRef>& holders = turns_.Find(Turns::GroupKey(run, index)).holders;
    joins = absl::c_all_of(holders, [&](JobRef holder) {
      const bool gives_way = job.concurrency().cancel_in_progress() && holder.run < run.id();
      return (gives_way || !work.release) &&
             runs_.at(holder.run).job(holder.index).job().execution_id() == shared->record.id();
    });
  }
  if (!joins) return TakeTurns(run, {index});
  GiveTurn(run, index);
  return true;
}

void Runs::SupersedeInGroup(JobRef job, absl::Time now) {
  const Run& run = runs_.at(job.run);
  const records::JobRecord& record = run.job(job.index);
  if (!record.has_concurrency()) return;
  const Turns::Line& line = turns_.Find(Turns::GroupKey(run, job.index));
  // The jobs of the line that come before `job`'s run or, with `newer`, after it.
  const auto rivals = [&](bool newer) {
    std::vector<JobRef> found;
    for (const std::set<JobRef>* jobs : {&line.holders, &line.waiting}) {
      const auto split = jobs->lower_bound({RunId{Raw(job.run) + (newer ? 1 : 0)}, 0});
      found.insert(found.end(), newer ? split : jobs->begin(), newer ? jobs->end() : split);
    }
    return found;
  };
  const auto reason = [&](JobRef newer) {
    return absl::StrCat("superseded by ", runs_.at(newer.run).job(newer.index).job().name(),
                        " of run ", Raw(newer.run), ", in its concurrency group");
  };
  // A job that comes late gives way as if it had come first, unless somebody has retried it.
  if (line.waiting.contains(job) && run.run().attempt() == 1) {
    for (const JobRef newer : rivals(true)) {
      if (!runs_.at(newer.run).job(newer.index).concurrency().cancel_in_progress()) continue;
      return CancelJob(job, reason(newer), now);
    }
  }
  if (!record.concurrency().cancel_in_progress()) return;
  for (const JobRef older : rivals(false)) CancelJob(older, reason(job), now);
}

bool Runs::RestoreTurn(const Run& run, int index) {
  const records::JobRecord& job = run.job(index);
  if (job.has_turn()) turns_.Hold(run, index);
  if (job.has_turn() || !TakesTurns(job) || job.job().state() != v1::JOB_STATE_QUEUED ||
      job.job().approval().state() == v1::APPROVAL_STATE_PENDING) {
    return false;
  }
  turns_.Wait(run, index);
  turns_.Touch(run, index);
  return true;
}

void Runs::ReviewLine(const Turns::Key& key, absl::Time now) {
  bool reasons_are_stale = false;
  std::set<std::pair<RunId, std::string>> reviewed_groups;
  for (JobRef next = {}; true; ++next.index) {
    // The line is looked up afresh, since a job that leaves it can be its last.
    const std::set<JobRef>& waiting = turns_.Find(key).waiting;
    const auto found = waiting.lower_bound(next);
    if (found == waiting.end()) return;
    next = *found;
    Run& run = runs_.at(next.run);
    if (HasEnded(run.state(next.index))) continue;
    // The rest of a long line is not visited at each turn while its reason stays true.
    if (const std::string why = WhyLineIsFull(key, run.job(next.index)); !why.empty()) {
      reasons_are_stale = reasons_are_stale || !turns_.KeepsReason(key, why);
      if (!reasons_are_stale) return;
    }
    if (run.WaitsForGroup(next.index)) {
      // Reviewing a group that is ready covers all its jobs.
      const std::pair group(next.run, run.job(next.index).release_group());
      if (reviewed_groups.contains(group)) continue;
      // The job comes back into the line if its release group is still ready.
      turns_.Leave(run, next.index);
      Open(next.run).WaitForGroup(next.index);
      ReviewReleaseGroup(run, run.ReleaseGroupOf(next.index), now);
      if (turns_.Find(key).waiting.contains(next)) reviewed_groups.insert(group);
    } else if (TakeTurns(run, {next.index})) {
      // The job is prepared again, since its key may have a result by now.
      run.SetState(next.index, v1::JOB_STATE_PREPARING, "");
      Order(next, prepare_);
    }
  }
}

}  // namespace buildml::server
