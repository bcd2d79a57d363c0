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
  for (const auto& [owner, lane] : lanes) {
    all.insert(all.end(), lane.executions.begin(), lane.executions.end());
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
  for (auto& [signature, line] : queue.lines_) {
    if (!line.has_host) continue;
    for (const auto& [owner, lane] : line.lanes) {
      if (lane.executions.empty()) continue;
      cursors_.push_back({&line, &lane, lane.executions.begin(), &OwnerOf(owner.first, ""),
                          &OwnerOf(owner.first, owner.second), Credit(lane)});
    }
  }
}

// Age is counted from a lane's last turn. Counted from when its jobs were queued, a long backlog
// would outrank everyone for as long as it lasted.
double Queue::Walk::Credit(const TenantQueue& lane) const {
  return std::floor(absl::FDivDuration(now_ - lane.served, settings_.ageing)) / 10;
}

Queue::Walk::Owner& Queue::Walk::OwnerOf(absl::string_view repository, absl::string_view scope) {
  const auto [entry, is_new] = owners_.try_emplace({repository, scope});
  if (is_new) entry->second.used = usage_.Fraction(std::string(repository), std::string(scope));
  return entry->second;
}

// Takes in what the caller did with the execution last returned.
void Queue::Walk::CatchUp() {
  if (last_ != nullptr) {
    const v1::JobSpec& spec = last_->spec();
    last_cursor_.repository->used = usage_.Fraction(spec.repository(), "");
    last_cursor_.scope->used = usage_.Fraction(spec.repository(), spec.scope());
  }
  for (Cursor& cursor : cursors_) {
    if (cursor.lane == last_cursor_.lane) cursor.credit = Credit(*cursor.lane);
    cursor.repository->credit = cursor.scope->credit = 0;
  }
  // A repository or a scope has the credit of its oldest lane, so its own jobs keep their order.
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
  // Lower goes first.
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
  if (++best->next == best->lane->executions.end()) cursors_.erase(best);
  return execution;
}

void Queue::Walk::SkipLine() {
  std::erase_if(cursors_, [this](const Cursor& cursor) { return cursor.line == &line(); });
}

NeedQueue& Queue::Add(Execution& execution, const HostRequirements& need, absl::Time now) {
  const auto [entry, is_new] = lines_.try_emplace(need.Signature());
  NeedQueue& line = entry->second;
  if (is_new) line.need = need;
  TenantQueue& lane = line.lanes[{execution.spec().repository(), execution.spec().scope()}];
  if (lane.executions.empty()) lane.served = now;
  BUILDML_CHECK(execution.lane == nullptr);
  lane.executions.insert(lane.executions.end(), &execution);
  execution.line = &line;
  execution.lane = &lane;
  ++line.size;
  ++size_;
  return line;
}

void Queue::Remove(Execution& execution) {
  TenantQueue* const lane = std::exchange(execution.lane, nullptr);
  BUILDML_CHECK(lane != nullptr && lane->executions.erase(&execution) == 1);
  has_empty_lanes_ = has_empty_lanes_ || lane->executions.empty();
  --std::exchange(execution.line, nullptr)->size;
  --size_;
}

void Queue::Serve(Execution& execution, absl::Time now) {
  // A job that slipped past the head of its lane has not ended the head's wait.
  if (*execution.lane->executions.begin() == &execution) execution.lane->served = now;
  Remove(execution);
}

void Queue::Tidy() {
  if (!std::exchange(has_empty_lanes_, false)) return;
  for (auto& [signature, line] : lines_) {
    std::erase_if(line.lanes, [](const auto& lane) { return lane.second.executions.empty(); });
  }
  std::erase_if(lines_, [](const auto& line) { return line.second.lanes.empty(); });
}

}  // namespace buildml::server
