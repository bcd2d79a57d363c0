#include "server/scheduler/queue.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/status.h"

namespace buildml::server {

bool InRankOrder::operator()(const Execution* a, const Execution* b) const {
  const auto key = [](const records::ExecutionRecord& r) {
    return std::tuple(-int64_t{r.priority()}, r.rank_time().seconds(), r.rank_time().nanos(),
                      r.id());
  };
  return key(a->record) < key(b->record);
}

std::vector<Execution*> NeedQueue::Executions() const {
  std::vector<Execution*> all;
  for (const auto& [owner, tenant_queue] : tenant_queues) {
    all.insert(all.end(), tenant_queue.executions.begin(), tenant_queue.executions.end());
  }
  return all;
}

v1::Outcome PastQueueDeadline(const std::string& problem, const SchedulerSettings& settings) {
  return Failure(v1::FAILURE_KIND_QUEUE_DEADLINE,
                 absl::StrCat("gave up at the queue deadline of ",
                              HumanDuration(settings.queue_deadline), ": ", problem));
}

void Usage::Charge(const v1::JobSpec& spec, int sign) {
  for (const std::string& scope : {spec.scope(), std::string()}) {
    const auto entry = used_.try_emplace({spec.repository(), scope}).first;
    entry->second.millicpus += sign * spec.requirements().millicpus();
    entry->second.devices += int64_t{sign} * spec.requirements().accelerator().count();
    if (entry->second.millicpus == 0 && entry->second.devices == 0) used_.erase(entry);
  }
}

double Usage::Fraction(const std::string& repository, const std::string& scope) const {
  const auto found = used_.find(std::pair(repository, scope));
  if (found == used_.end()) return 0;
  const auto ratio = [](int64_t used, int64_t all) {
    return static_cast<double>(used) / static_cast<double>(std::max<int64_t>(all, 1));
  };
  return std::max(ratio(found->second.millicpus, capacity_.millicpus),
                  ratio(found->second.devices, capacity_.devices));
}

Queue::Walk::Walk(Queue& queue, const Usage& usage, absl::Time now)
    : settings_(queue.settings_), usage_(usage), now_(now) {
  for (auto& [signature, need_queue] : queue.need_queues_) {
    if (!need_queue.has_host) continue;
    for (const auto& [owner, tenant_queue] : need_queue.tenant_queues) {
      if (tenant_queue.executions.empty()) continue;
      cursors_.push_back({&need_queue, &tenant_queue, tenant_queue.executions.begin(),
                          &OwnerOf(owner.first, ""), &OwnerOf(owner.first, owner.second),
                          Credit(tenant_queue)});
    }
  }
}

// The fair-share credit for waiting: a tenth of the fleet for each `ageing` period since the
// TenantQueue was last served. If it counted from when the jobs were queued, a long backlog would
// outrank everyone for as long as it lasted.
double Queue::Walk::Credit(const TenantQueue& tenant_queue) const {
  return std::floor(absl::FDivDuration(now_ - tenant_queue.served, settings_.ageing)) / 10;
}

Queue::Walk::Owner& Queue::Walk::OwnerOf(absl::string_view repository, absl::string_view scope) {
  const auto [entry, is_new] = owners_.try_emplace({repository, scope});
  if (is_new) entry->second.used = usage_.Fraction(std::string(repository), std::string(scope));
  return entry->second;
}

// Updates usage and credits, since the caller may have placed the execution that Next last
// returned.
void Queue::Walk::CatchUp() {
  if (last_ != nullptr) {
    const v1::JobSpec& spec = last_->spec();
    last_cursor_.repository->used = usage_.Fraction(spec.repository(), "");
    last_cursor_.scope->used = usage_.Fraction(spec.repository(), spec.scope());
  }
  for (Cursor& cursor : cursors_) {
    if (cursor.tenant_queue == last_cursor_.tenant_queue)
      cursor.credit = Credit(*cursor.tenant_queue);
    cursor.repository->credit = cursor.scope->credit = 0;
  }
  // A repository or a scope has the credit of its oldest TenantQueue, so its own jobs keep their
  // order.
  for (const Cursor& cursor : cursors_) {
    cursor.repository->credit = std::max(cursor.repository->credit, cursor.credit);
    cursor.scope->credit = std::max(cursor.scope->credit, cursor.credit);
  }
}

Execution* Queue::Walk::Next() {
  if (cursors_.empty()) return nullptr;
  CatchUp();
  const auto share = [this](const Owner* owner) {
    return settings_.policies.fair_share ? owner->used - owner->credit : 0.0;
  };
  // A cursor's sort key: priority, then its repository's share, then its scope's. The lowest key
  // goes first.
  const auto claim = [&](const Cursor& cursor) {
    return std::tuple(-int64_t{(*cursor.next)->record.priority()}, share(cursor.repository),
                      share(cursor.scope));
  };
  auto best = cursors_.begin();
  auto best_claim = claim(*best);
  for (auto cursor = best + 1; cursor != cursors_.end(); ++cursor) {
    const auto other = claim(*cursor);
    if (other < best_claim || (other == best_claim && InRankOrder()(*cursor->next, *best->next))) {
      best = cursor;
      best_claim = other;
    }
  }
  Execution* const execution = *best->next;
  last_ = execution;
  last_cursor_ = *best;
  if (++best->next == best->tenant_queue->executions.end()) cursors_.erase(best);
  return execution;
}

void Queue::Walk::SkipNeedQueue() {
  std::erase_if(cursors_,
                [this](const Cursor& cursor) { return cursor.need_queue == &need_queue(); });
}

NeedQueue& Queue::Add(Execution& execution, const HostRequirements& need, absl::Time now) {
  const auto [entry, is_new] = need_queues_.try_emplace(need.Signature());
  NeedQueue& need_queue = entry->second;
  if (is_new) need_queue.need = need;
  TenantQueue& tenant_queue =
      need_queue.tenant_queues[{execution.spec().repository(), execution.spec().scope()}];
  if (tenant_queue.executions.empty()) tenant_queue.served = now;
  BUILDML_CHECK(execution.tenant_queue == nullptr);
  tenant_queue.executions.insert(tenant_queue.executions.end(), &execution);
  execution.need_queue = &need_queue;
  execution.tenant_queue = &tenant_queue;
  ++need_queue.size;
  ++size_;
  return need_queue;
}

void Queue::Remove(Execution& execution) {
  TenantQueue* const tenant_queue = std::exchange(execution.tenant_queue, nullptr);
  BUILDML_CHECK(tenant_queue != nullptr && tenant_queue->executions.erase(&execution) == 1);
  has_empty_tenant_queues_ = has_empty_tenant_queues_ || tenant_queue->executions.empty();
  --std::exchange(execution.need_queue, nullptr)->size;
  --size_;
}

void Queue::Serve(Execution& execution, absl::Time now) {
  // Restarts the TenantQueue's wait only if its first execution was placed. If a later one slipped
  // past, the first is still waiting.
  if (*execution.tenant_queue->executions.begin() == &execution)
    execution.tenant_queue->served = now;
  Remove(execution);
}

void Queue::Tidy() {
  if (!std::exchange(has_empty_tenant_queues_, false)) return;
  for (auto& [signature, need_queue] : need_queues_) {
    std::erase_if(need_queue.tenant_queues,
                  [](const auto& tenant_queue) { return tenant_queue.second.executions.empty(); });
  }
  std::erase_if(need_queues_,
                [](const auto& need_queue) { return need_queue.second.tenant_queues.empty(); });
}

}  // namespace buildml::server
