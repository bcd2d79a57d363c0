// The part of Executions that looks after the queue and places what is in it.

#include <algorithm>

#include "absl/algorithm/container.h"
#include "common/api/times.h"
#include "server/scheduler/executions.h"
#include "server/scheduler/history.h"

namespace buildml::server {
namespace {

// Saying why a line has no host reads every agent and rewrites each of its jobs. With many of
// either, that waits for a time in proportion. By then the agents of a server that has restarted
// are back, and there is nothing to say.
absl::Duration RewordDelay(int64_t agents_and_jobs) {
  return agents_and_jobs <= 500 ? absl::ZeroDuration() : absl::Milliseconds(agents_and_jobs);
}

}  // namespace

void Executions::ReviewQueue(absl::Time now) {
  queue_.Tidy();
  for (auto& [signature, line] : queue_.lines()) {
    Review(line, now);
    if (line.next_deadline <= now) ExpireOverdue(line, now);
  }
}

void Executions::Dispatch(absl::Time now) {
  usage_.SetCapacity(fleet_.capacity());
  warm_wake_ = absl::InfiniteFuture();
  const auto has_room = [this] {
    return absl::c_any_of(queue_.lines(), [](const auto& entry) {
      return entry.second.size > 0 && Placer::HasRoomFor(entry.second);
    });
  };
  if (!has_room()) return;
  Placer placer(settings_, fleet_, now);
  Queue::Walk walk(queue_, usage_, now);
  while (Execution* const execution = walk.Next()) {
    const Placer::Decision decision = placer.Decide(*execution, walk.line());
    if (decision.line_is_stuck) walk.SkipLine();
    if (!decision.placement) continue;
    Start(*execution, *decision.placement, now);
    if (!has_room()) break;
  }
  warm_wake_ = placer.next_wake();
}

absl::Time Executions::NextWake() const {
  absl::Time next = std::min(warm_wake_, phases_due_);
  for (const auto& [signature, line] : queue_.lines()) {
    next = std::min({next, line.next_deadline, line.reword_time});
  }
  return next;
}

NeedQueue& Executions::AddToQueue(Execution& execution, absl::Time now) {
  const records::Profile& profile = execution.record.profile();
  HostRequirements need = HostRequirements::Of(execution.spec());
  const Bytes largest = profile.raised_memory_bytes() > 0 ? fleet_.LargestMemory(need) : Bytes();
  execution.sizing = SizeByHistory(execution.spec(), profile, largest, need);
  return queue_.Add(execution, need, now);
}

void Executions::Enqueue(Execution& execution, absl::Time now) {
  NeedQueue& line = AddToQueue(execution, now);
  Review(line, now);
  if (!line.has_host) {
    line.next_deadline = std::min(line.next_deadline, now + settings_.queue_deadline);
  }
}

// Brings a line up to date with the fleet.
void Executions::Review(NeedQueue& line, absl::Time now) {
  const bool is_new = line.fleet_version < 0 && !line.restored;
  if (std::exchange(line.fleet_version, fleet_.version()) != fleet_.version()) {
    line.cohorts = fleet_.CohortsServing(line.need);
    line.has_plain_host = absl::c_any_of(
        line.cohorts, [](const Cohort* cohort) { return !cohort->sample().HasWorkingDevices(); });
    const bool had_host = std::exchange(line.has_host, !line.cohorts.empty());
    if (line.has_host) {
      line.next_deadline = absl::InfiniteFuture();
    } else if (had_host) {
      line.problem_since = now;
      line.next_deadline = now + settings_.queue_deadline;
    }
    const absl::Duration delay = line.has_host || is_new
                                     ? absl::ZeroDuration()
                                     : RewordDelay(std::ssize(fleet_.agents()) + queue_.size());
    line.reword_time = std::min(line.reword_time, now + delay);
  }
  if (line.reword_time <= now) UpdateWaitReason(line);
}

void Executions::UpdateWaitReason(NeedQueue& line) {
  line.reword_time = absl::InfiniteFuture();
  std::string problem = line.has_host ? "" : fleet_.WhyNoHost(line.need);
  if (!std::exchange(line.restored, false) && problem == line.problem) return;
  line.problem = std::move(problem);
  for (const Execution* execution : line.Executions()) observer_(execution->id());
}

void Executions::ExpireOverdue(NeedQueue& line, absl::Time now) {
  line.next_deadline = absl::InfiniteFuture();
  const std::string problem = fleet_.WhyNoHost(line.need);
  for (Execution* const execution : line.Executions()) {
    const absl::Time deadline =
        line.DeadlineOf(FromProto(execution->record.queue_time()), settings_);
    if (deadline > now) {
      line.next_deadline = std::min(line.next_deadline, deadline);
      continue;
    }
    queue_.Remove(*execution);
    End(*execution, PastQueueDeadline(problem, settings_), "", now);
  }
}

}  // namespace buildml::server
