// The part of Executions that looks after the queue and places what is in it.

#include <algorithm>

#include "absl/algorithm/container.h"
#include "common/api/times.h"
#include "server/scheduler/executions.h"
#include "server/scheduler/history.h"

namespace buildml::server {
namespace {

// How long to put off working out why a NeedQueue has no host. That reads every agent and rewrites
// each queued job, so the delay grows with their number. After a restart, the agents have usually
// reconnected by then, and no reason is needed.
absl::Duration WaitReasonDelay(int64_t agents_and_jobs) {
  return agents_and_jobs <= 500 ? absl::ZeroDuration() : absl::Milliseconds(agents_and_jobs);
}

std::vector<const Cohort*> WithUnsureDriver(std::vector<const Cohort*> cohorts,
                                            const HostRequirements& need) {
  std::erase_if(cohorts, [&need](const Cohort* cohort) {
    return !need.wants_devices() ||
           DriverFitOf(cohort->offer(), need.requirements.accelerator()) == DriverFit::kMet;
  });
  return cohorts;
}

}  // namespace

void Executions::ReviewQueue(absl::Time now) {
  queue_.Tidy();
  for (auto& [signature, need_queue] : queue_.need_queues()) {
    Review(need_queue, now);
    if (need_queue.next_deadline <= now) ExpireOverdue(need_queue, now);
  }
}

void Executions::Dispatch(absl::Time now) {
  usage_.SetCapacity(fleet_.capacity());
  warm_wake_ = absl::InfiniteFuture();
  const auto has_room = [this] {
    return absl::c_any_of(queue_.need_queues(), [](const auto& entry) {
      return entry.second.size > 0 && Placer::HasRoomFor(entry.second);
    });
  };
  if (!has_room()) return;
  pacer_.BeginRound([this](ExecutionId id) { return IsUnanswered(id); });
  Placer placer(settings_, fleet_, now);
  PlaceClaimants(placer, now);
  Queue::Walk walk(queue_, usage_, now);
  while (Execution* const execution = walk.Next()) {
    if (pacer_.MustWait(*execution)) continue;
    const Placer::Decision decision = placer.Decide(*execution, walk.need_queue());
    if (decision.need_queue_is_stuck) walk.SkipNeedQueue();
    if (decision.host_to_clear != nullptr) {
      helpers_.Displace(*decision.host_to_clear, decision.room_for_helpers, now);
    }
    if (!decision.placement) continue;
    Start(*execution, *decision.placement, now);
    pacer_.OnStarted(*execution);
    if (!has_room() || pacer_.IsRoundFull()) break;
  }
  warm_wake_ = pacer_.IsRoundFull() ? now : placer.next_wake();
}

bool Executions::IsUnanswered(ExecutionId id) {
  const Execution* const execution = Find(id);
  return execution != nullptr && execution->placed() &&
         execution->latest().phase() == v1::ATTEMPT_PHASE_ASSIGNED &&
         fleet_.Find(execution->latest().agent())->online;
}

absl::Time Executions::NextWake() const {
  absl::Time next = std::min({warm_wake_, phases_due_, search_wake_});
  for (const auto& [signature, need_queue] : queue_.need_queues()) {
    next = std::min({next, need_queue.next_deadline, need_queue.problem_update_time});
  }
  return next;
}

NeedQueue& Executions::AddToQueue(Execution& execution, absl::Time now) {
  const records::Profile& profile = execution.record.profile();
  HostRequirements need = HostRequirements::Of(execution.spec());
  const Bytes largest = profile.raised_memory_bytes() > 0 ? fleet_.LargestMemory(need) : Bytes();
  execution.sizing = SizeByHistory(execution.spec(), profile, largest, need);
  highest_priority_ = std::max(highest_priority_, execution.record.terms().priority());
  return queue_.Add(execution, need, now);
}

void Executions::Enqueue(Execution& execution, absl::Time now) {
  NeedQueue& need_queue = AddToQueue(execution, now);
  Review(need_queue, now);
  if (!need_queue.has_host) {
    need_queue.next_deadline = std::min(need_queue.next_deadline, now + settings_.queue_deadline);
  }
}

// Brings a NeedQueue up to date with the fleet.
void Executions::Review(NeedQueue& need_queue, absl::Time now) {
  const bool is_new = need_queue.fleet_version < 0 && !need_queue.restored;
  if (std::exchange(need_queue.fleet_version, fleet_.version()) != fleet_.version()) {
    need_queue.cohorts = fleet_.CohortsServing(need_queue.need);
    need_queue.unsure_cohorts = WithUnsureDriver(need_queue.cohorts, need_queue.need);
    need_queue.has_plain_host = absl::c_any_of(need_queue.cohorts, [](const Cohort* cohort) {
      return !cohort->sample().HasWorkingDevices();
    });
    const bool had_host = std::exchange(need_queue.has_host, !need_queue.cohorts.empty());
    if (need_queue.has_host) {
      need_queue.next_deadline = absl::InfiniteFuture();
    } else if (had_host) {
      need_queue.problem_since = now;
      need_queue.next_deadline = now + settings_.queue_deadline;
    }
    const absl::Duration delay = need_queue.has_host || is_new
                                     ? absl::ZeroDuration()
                                     : WaitReasonDelay(std::ssize(fleet_.agents()) + queue_.size());
    need_queue.problem_update_time = std::min(need_queue.problem_update_time, now + delay);
  }
  if (need_queue.problem_update_time <= now) UpdateWaitReason(need_queue);
}

void Executions::UpdateWaitReason(NeedQueue& need_queue) {
  need_queue.problem_update_time = absl::InfiniteFuture();
  std::string problem = need_queue.has_host ? "" : fleet_.WhyNoHost(need_queue.need);
  if (!std::exchange(need_queue.restored, false) && problem == need_queue.problem) return;
  need_queue.problem = std::move(problem);
  for (const Execution* execution : need_queue.Executions()) observer_(execution->id());
}

void Executions::ExpireOverdue(NeedQueue& need_queue, absl::Time now) {
  need_queue.next_deadline = absl::InfiniteFuture();
  const std::string problem = fleet_.WhyNoHost(need_queue.need);
  for (Execution* const execution : need_queue.Executions()) {
    const absl::Time deadline =
        need_queue.DeadlineOf(FromProto(execution->record.queue_time()), settings_);
    if (deadline > now) {
      need_queue.next_deadline = std::min(need_queue.next_deadline, deadline);
      continue;
    }
    queue_.Remove(*execution);
    End(*execution, PastQueueDeadline(problem, settings_), "", now);
  }
}

}  // namespace buildml::server
