// The part of Executions that looks after the queue and places what is in it.

#include <algorithm>

#include "common/api/times.h"
#include "server/scheduler/executions.h"
#include "server/scheduler/history.h"

namespace buildml::server {

void Executions::ReviewQueue(absl::Time now) {
  usage_.SetCapacity(fleet_.capacity());
  for (const ExecutionId id : std::exchange(too_large_, {})) {
    Execution* const execution = Find(id);
    if (execution != nullptr && execution->queued() && Quotas::IsTooLarge(*execution)) {
      RefuseForQuota(*execution, now);
    }
  }
  queue_.Sync(now);
  reviewed_ = now;
  const bool is_paced = queue_.need_queues().size() > UpkeepBudget::kFew;
  while (!is_paced || upkeep_.Allows(now)) {
    int64_t cost = UpkeepBudget::kMatchNeed;
    if (NeedQueue* const first = queue_.FirstDue(); first != nullptr && first->due <= now) {
      cost += Review(*first, now);
    } else if (queue_.IsStale()) {
      queue_.RefreshNext(now);
    } else {
      break;
    }
    if (is_paced) upkeep_.Spend(cost, now);
  }
}

void Executions::Dispatch(absl::Time now) {
  warm_wake_ = absl::InfiniteFuture();
  if (!queue_.HasRoom()) return;
  pacer_.BeginRound([this](ExecutionId id) { return IsUnanswered(id); });
  Placer placer(settings_, fleet_, now);
  PlaceClaimants(placer, now);
  Queue::Walk walk(queue_, usage_, now);
  while (Execution* const execution = walk.Next()) {
    if (RefuseForQuota(*execution, now) || pacer_.MustWait(*execution)) continue;
    const Placer::Decision decision = placer.Decide(*execution, walk.need_queue());
    if (decision.need_queue_is_stuck) walk.SkipNeedQueue();
    if (decision.host_to_clear != nullptr) {
      helpers_.Displace(*decision.host_to_clear, decision.room_for_helpers, now);
    }
    if (!decision.placement) continue;
    Start(*execution, *decision.placement, now);
    pacer_.OnStarted(*execution);
    if (!queue_.HasRoom() || pacer_.IsRoundFull()) break;
  }
  warm_wake_ = pacer_.IsRoundFull() ? now : placer.next_wake();
}

bool Executions::IsUnanswered(ExecutionId id) {
  const Execution* const execution = Find(id);
  return execution != nullptr && execution->placed() &&
         execution->latest().phase() == v1::ATTEMPT_PHASE_ASSIGNED &&
         !execution->latest().has_pod() && fleet_.Find(execution->latest().agent())->online;
}

absl::Time Executions::NextWake() const {
  const NeedQueue* const first = queue_.FirstDue();
  absl::Time review = first == nullptr ? absl::InfiniteFuture() : first->due;
  if (review <= reviewed_ || queue_.IsStale()) {
    review = std::max(upkeep_.resume(), reviewed_ + absl::Milliseconds(1));
  }
  return std::min({warm_wake_, phases_due_, search_wake_, review, NextPodReview()});
}

NeedQueue& Executions::AddToQueue(Execution& execution, absl::Time now) {
  const records::Profile& profile = execution.record.profile();
  HostRequirements need = HostRequirements::Of(execution.spec());
  const Bytes largest = profile.raised_memory_bytes() > 0 ? fleet_.LargestMemory(need) : Bytes();
  execution.sizing = SizeByHistory(execution.spec(), profile, largest, need);
  highest_priority_ = std::max(highest_priority_, execution.record.terms().priority());
  if (Quotas::IsTooLarge(execution)) too_large_.insert(execution.id());
  return queue_.Add(execution, need, now);
}

void Executions::Enqueue(Execution& execution, absl::Time now) {
  NeedQueue& need_queue = AddToQueue(execution, now);
  queue_.Refresh(need_queue, now);
  if (need_queue.problem_update_time <= now) UpdateWaitReason(need_queue);
  if (!need_queue.has_host) {
    need_queue.next_deadline = std::min(need_queue.next_deadline, now + settings_.queue_deadline);
  }
  queue_.Schedule(need_queue);
}

// Does what is due for a NeedQueue, and returns the cost, as UpkeepBudget counts it.
int64_t Executions::Review(NeedQueue& need_queue, absl::Time now) {
  queue_.Refresh(need_queue, now);
  const size_t changed_before = changed_.size();
  int64_t rewritten = 0;
  if (need_queue.problem_update_time <= now && UpdateWaitReason(need_queue)) {
    rewritten = need_queue.size;
  }
  if (need_queue.next_deadline <= now) ExpireOverdue(need_queue, now);
  queue_.Schedule(need_queue);
  rewritten += static_cast<int64_t>(changed_.size() - changed_before);
  return rewritten * UpkeepBudget::kRewriteJob +
         (need_queue.has_host ? 0 : std::ssize(fleet_.agents()) * UpkeepBudget::kJudgeHost);
}

// Returns whether the reason has changed.
bool Executions::UpdateWaitReason(NeedQueue& need_queue) {
  need_queue.problem_update_time = absl::InfiniteFuture();
  std::string problem = need_queue.has_host ? "" : fleet_.WhyNoHost(need_queue.need);
  if (!std::exchange(need_queue.restored, false) && problem == need_queue.problem) return false;
  need_queue.problem = std::move(problem);
  for (const Execution* execution : need_queue.Executions()) observer_(execution->id());
  return true;
}

void Executions::ExpireOverdue(NeedQueue& need_queue, absl::Time now) {
  need_queue.next_deadline = absl::InfiniteFuture();
  const std::string problem = fleet_.WhyNoHost(need_queue.need);
  for (Execution* const execution : need_queue.Executions()) {
    const absl::Time deadline =
        queue_.DeadlineOf(need_queue, FromProto(execution->record.queue_time()));
    if (deadline > now) {
      need_queue.next_deadline = std::min(need_queue.next_deadline, deadline);
      continue;
    }
    queue_.Remove(*execution);
    End(*execution, PastQueueDeadline(problem, settings_), "", now);
  }
}

}  // namespace buildml::server
