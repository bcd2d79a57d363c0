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

std::vector<Execution*> Line::Executions() const {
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

void Usage::SetCapacity(const Fleet& fleet) {
  capacity_ = {};
  for (const auto& [name, agent] : fleet.agents()) {
    if (!agent.online) continue;
    capacity_.millicpus += agent.host().millicpus();
    capacity_.devices += agent.host().devices_size();
  }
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
    if (!line.problem.empty()) continue;
    for (const auto& [owner, lane] : line.lanes) {
      if (!lane.executions.empty()) cursors_.push_back({&line, &lane, lane.executions.begin()});
    }
  }
}

// Age is counted from a lane's last turn. Counted from when its jobs were queued, a long backlog
// would outrank everyone for as long as it lasted.
double Queue::Walk::Credit(const Cursor& cursor) const {
  return std::floor(absl::FDivDuration(now_ - cursor.lane->served, settings_.ageing)) / 10;
}

Execution* Queue::Walk::Next() {
  if (cursors_.empty()) return nullptr;
  // A repository or a scope has the credit of its oldest lane, so its own jobs keep their order.
  absl::flat_hash_map<std::pair<absl::string_view, absl::string_view>, double> credits;
  for (const Cursor& cursor : cursors_) {
    const v1::JobSpec& spec = (*cursor.next)->spec();
    for (const absl::string_view scope : {absl::string_view(spec.scope()), absl::string_view()}) {
      double& credit = credits[{spec.repository(), scope}];
      credit = std::max(credit, Credit(cursor));
    }
  }
  const auto share = [&](const std::string& repository, const std::string& scope) {
    if (!settings_.policies.fair_share) return 0.0;
    return usage_.Fraction(repository, scope) - credits[{repository, scope}];
  };
  // Lower goes first.
  const auto claim = [&](const Cursor& cursor) {
    const v1::JobSpec& spec = (*cursor.next)->spec();
    return std::tuple(-int64_t{(*cursor.next)->record.priority()}, share(spec.repository(), ""),
                      share(spec.repository(), spec.scope()));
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
  line_ = best->line;
  if (++best->next == best->lane->executions.end()) cursors_.erase(best);
  return execution;
}

void Queue::Walk::SkipLine() {
  std::erase_if(cursors_, [this](const Cursor& cursor) { return cursor.line == line_; });
}

Line& Queue::Add(Execution& execution, absl::Time now) {
  const auto [entry, is_new] = lines_.try_emplace(execution.demand.need.Signature());
  Line& line = entry->second;
  if (is_new) line.need = execution.demand.need;
  Lane& lane = line.lanes[{execution.spec().repository(), execution.spec().scope()}];
  if (lane.executions.empty()) lane.served = now;
  BUILDML_CHECK(lane.executions.insert(&execution).second);
  return line;
}

Lane& Queue::LaneOf(const Execution& execution) {
  return LineOf(execution).lanes.at({execution.spec().repository(), execution.spec().scope()});
}

void Queue::Remove(Execution& execution) {
  BUILDML_CHECK(LaneOf(execution).executions.erase(&execution) == 1);
}

void Queue::Serve(Execution& execution, absl::Time now) {
  Lane& lane = LaneOf(execution);
  // A job that slipped past the head of its lane has not ended the head's wait.
  if (*lane.executions.begin() == &execution) lane.served = now;
  BUILDML_CHECK(lane.executions.erase(&execution) == 1);
}

void Queue::Tidy() {
  for (auto& [signature, line] : lines_) {
    std::erase_if(line.lanes, [](const auto& lane) { return lane.second.executions.empty(); });
  }
  std::erase_if(lines_, [](const auto& line) { return line.second.lanes.empty(); });
}

}  // namespace buildml::server
