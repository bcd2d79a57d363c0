#include "server/scheduler/queue.h"

#include <algorithm>
#include <cstdlib>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/status.h"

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

// Whether the fleet has changed by enough to work out every share again. The groups' rankings only
// choose what a Walk looks at, and that uses the exact shares.
bool DiffersMuch(int64_t now, int64_t before) { return std::abs(now - before) > before / 16; }

NeedQueue::Tenant TenantOf(const Execution& execution) {
  return {execution.spec().repository(), execution.spec().scope(), execution.record.quota_token()};
}

}  // namespace

v1::Outcome PastQueueDeadline(const std::string& problem, const SchedulerSettings& settings) {
  return Failure(v1::FAILURE_KIND_QUEUE_DEADLINE,
                 absl::StrCat("gave up at the queue deadline of ",
                              HumanDuration(settings.queue_deadline), ": ", problem));
}

bool Queue::HasRoom() const {
  return absl::c_any_of(groups_.groups(), [](const auto& entry) {
    const HostGroup& group = entry.second;
    return group.ranking.Any([&group](const JobSize& size) { return group.HasRoomFor(size); });
  });
}

const std::vector<const Cohort*>& Queue::CohortsOf(const NeedQueue& need_queue) const {
  return need_queue.fleet_version == fleet_.version() ? need_queue.cohorts
                                                      : need_queue.group->cohorts;
}

absl::Time Queue::DeadlineOf(const NeedQueue& need_queue, absl::Time queued) const {
  absl::Time since = std::max(queued, need_queue.problem_since);
  // A host may have come and gone between two refreshes.
  if (!need_queue.group->key->unsuited) since = std::max(since, need_queue.group->deserted);
  return since + settings_.queue_deadline;
}

NeedQueue& Queue::Add(Execution& execution, const HostRequirements& need, absl::Time now) {
  const auto [entry, is_new] = need_queues_.try_emplace(need.Signature());
  NeedQueue& need_queue = entry->second;
  if (is_new) {
    need_queue.need = need;
    need_queue.signature = &entry->first;
    groups_.Add(need_queue, now);
  }
  TenantQueue& tenant_queue = need_queue.tenant_queues[TenantOf(execution)];
  tenant_queue.need_queue = &need_queue;
  if (tenant_queue.executions.empty()) tenant_queue.served = now;
  BUILDML_CHECK(execution.tenant_queue == nullptr);
  tenant_queue.executions.insert(tenant_queue.executions.end(), &execution);
  if (&tenant_queue.head() == &execution) need_queue.group->ranking.Put(tenant_queue, execution);
  execution.need_queue = &need_queue;
  execution.tenant_queue = &tenant_queue;
  ++need_queue.size;
  ++size_;
  return need_queue;
}

void Queue::Remove(Execution& execution) {
  TenantQueue* const tenant_queue = std::exchange(execution.tenant_queue, nullptr);
  BUILDML_CHECK(tenant_queue != nullptr);
  const bool was_head = &tenant_queue->head() == &execution;
  BUILDML_CHECK(tenant_queue->executions.erase(&execution) == 1);
  NeedQueue& need_queue = *std::exchange(execution.need_queue, nullptr);
  if (tenant_queue->executions.empty()) {
    need_queue.group->ranking.Erase(*tenant_queue);
    emptied_.emplace(need_queue.serial, TenantOf(execution));
  } else if (was_head) {
    need_queue.group->ranking.Put(*tenant_queue, tenant_queue->head());
  }
  --need_queue.size;
  --size_;
}

void Queue::Serve(Execution& execution, absl::Time now) {
  // Restarts the TenantQueue's wait only if its first execution was placed. If a later one slipped
  // past, the first is still waiting.
  if (&execution.tenant_queue->head() == &execution) execution.tenant_queue->served = now;
  Remove(execution);
}

void Queue::Rerank(const std::string& repository, const std::string& scope) {
  for (auto& [key, group] : groups_.groups()) group.ranking.Rerank(repository, scope);
}

void Queue::Sync(absl::Time now) {
  Tidy();
  groups_.Sync(now);
  groups_.Tidy();
  for (auto& [key, group] : groups_.groups()) group.ranking.Age(now);
  const Capacity& capacity = usage_.capacity();
  if (DiffersMuch(capacity.millicpus, ranked_capacity_.millicpus) ||
      DiffersMuch(capacity.devices, ranked_capacity_.devices)) {
    ranked_capacity_ = capacity;
    for (const auto& [owner, used] : usage_.used()) Rerank(owner.first, owner.second);
  }
}

void Queue::Tidy() {
  for (const auto& [serial, tenant] : std::exchange(emptied_, {})) {
    NeedQueue& need_queue = *groups_.need_queues().at(serial);
    const auto found = need_queue.tenant_queues.find(tenant);
    if (found->second.executions.empty()) need_queue.tenant_queues.erase(found);
    if (!need_queue.tenant_queues.empty()) continue;
    due_.erase({need_queue.due, serial});
    groups_.Remove(need_queue);
    need_queues_.erase(need_queues_.find(*need_queue.signature));
  }
}

void Queue::Refresh(NeedQueue& need_queue, absl::Time now) {
  const bool is_new = need_queue.fleet_version < 0 && !need_queue.restored;
  if (std::exchange(need_queue.fleet_version, fleet_.version()) == fleet_.version()) return;
  groups_.Sync(now);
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
  if (!need_queue.group->cohorts.empty()) {
    groups_.SetUnsuited(need_queue, !need_queue.has_host, now);
  }
  const absl::Duration delay = need_queue.has_host || is_new
                                   ? absl::ZeroDuration()
                                   : WaitReasonDelay(std::ssize(fleet_.agents()) + size_);
  const bool is_shown = need_queue.has_host && need_queue.problem.empty() && !need_queue.restored;
  need_queue.problem_update_time =
      is_shown ? absl::InfiniteFuture() : std::min(need_queue.problem_update_time, now + delay);
  Schedule(need_queue);
}

void Queue::RefreshNext(absl::Time now) {
  if (!sweep_) swept_version_ = fleet_.version();
  const auto next = groups_.need_queues().upper_bound(sweep_.value_or(0));
  if (next == groups_.need_queues().end()) return sweep_.reset();
  sweep_ = next->first;
  Refresh(*next->second, now);
}

void Queue::Schedule(NeedQueue& need_queue) {
  due_.erase({need_queue.due, need_queue.serial});
  need_queue.due = std::min(need_queue.next_deadline, need_queue.problem_update_time);
  if (need_queue.due != absl::InfiniteFuture()) due_.emplace(need_queue.due, need_queue.serial);
}

NeedQueue* Queue::FirstDue() const {
  return due_.empty() ? nullptr : groups_.need_queues().at(due_.begin()->second);
}

}  // namespace buildml::server
