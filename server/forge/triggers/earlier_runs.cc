#include "server/forge/triggers/earlier_runs.h"

#include "absl/algorithm/container.h"
#include "common/api/terms.h"
#include "server/access/policy/scope.h"
#include "server/storage/db/runs.h"
#include "server/storage/git/history.h"

namespace buildml::server {
namespace {

constexpr int64_t kRunsLookedAt = 2000;

template <typename Map>
std::string ValueOf(const Map& values, const std::string& name) {
  const auto found = values.find(name);
  return found == values.end() ? "" : found->second;
}

}  // namespace

absl::StatusOr<EarlierRuns> EarlierRuns::Read(Database& database, const v1::Delivery& delivery,
                                              const std::string& pipeline) {
  EarlierRuns earlier(delivery);
  ASSIGN_OR_RETURN(earlier.runs_, ListRunsOnRef(database, delivery.repository(), pipeline,
                                                delivery.event().ref(), kRunsLookedAt));
  return earlier;
}

std::optional<int64_t> EarlierRuns::Own() const {
  for (const records::RunRecord& record : runs_) {
    if (record.run().delivery_id() == delivery_->id()) return record.run().id();
  }
  return std::nullopt;
}

absl::StatusOr<std::optional<int64_t>> EarlierRuns::Newer(const EventCommit& at) const {
  if (runs_.empty() || at.commit == at.tip) return std::nullopt;
  const v1::Run& latest = runs_.front().run();
  if (latest.commit() == at.commit) return std::nullopt;
  // Retention deletes an old commit only once no branch or tag leads to it.
  ASSIGN_OR_RETURN(const std::vector<std::string> present, at.mirror.Present({latest.commit()}));
  if (present.empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const bool comes_after, IsInHistory(at.mirror, at.commit, latest.commit()));
  // A commit that a force push has taken off the ref is not newer than anything.
  ASSIGN_OR_RETURN(const bool is_on_ref, IsInHistory(at.mirror, latest.commit(), at.tip));
  if (comes_after && is_on_ref) return latest.id();
  return std::nullopt;
}

absl::StatusOr<std::optional<int64_t>> EarlierRuns::Twin(Database& database, v1::EventKind kind,
                                                         bool is_fork) const {
  const v1::Event& event = delivery_->event();
  const bool is_group = kind == v1::EVENT_KIND_MERGE_GROUP;
  if (kind != v1::EVENT_KIND_PUSH && kind != v1::EVENT_KIND_PULL_REQUEST && !is_group) {
    return std::nullopt;
  }
  // An API call or a reopened pull request asks for another try, so for those an earlier run that
  // failed or was cancelled does not count.
  const bool tries_again = delivery_->source() == v1::DELIVERY_SOURCE_API ||
                           ValueOf(event.values(), "action") == "reopened";
  for (const records::RunRecord& record : runs_) {
    const v1::Run& run = record.run();
    if (run.commit() != event.commit()) break;
    const bool ended_badly = !record.cancel_reason().empty() ||
                             (HasEnded(run.state()) && run.state() != v1::RUN_STATE_SUCCEEDED);
    // The run of a group that was destroyed does not answer for the same commit queued again.
    if (is_group && !record.cancel_reason().empty()) continue;
    if (run.event() != EnumWord(kind) || (tries_again && ended_badly) ||
        is_fork != (TrustOf(run.scope()) == Trust::kFork)) {
      continue;
    }
    ASSIGN_OR_RETURN(const records::RunPlan plan, ReadEventPlan(database, RunId{run.id()}));
    if (!run.merge_commit().empty() &&
        ValueOf(plan.event_values(), "base_ref") != event.pull_request().base_branch()) {
      break;
    }
    const auto was_known = [&plan](const std::string& label) {
      return absl::c_linear_search(plan.labels(), label);
    };
    if (absl::c_all_of(event.pull_request().added_labels(), was_known)) return run.id();
  }
  return std::nullopt;
}

bool EarlierRuns::HasRunOf(v1::EventKind kind) const {
  return absl::c_any_of(runs_, [this, name = EnumWord(kind)](const records::RunRecord& record) {
    return record.run().commit() == delivery_->event().commit() && record.run().event() == name;
  });
}

absl::StatusOr<std::optional<int64_t>> EarlierRuns::Unchanged(Database& database) const {
  const v1::Event& event = delivery_->event();
  for (const records::RunRecord& record : runs_) {
    const v1::Run& run = record.run();
    if (run.event() != EnumWord(v1::EVENT_KIND_SCHEDULE) || run.delivery_id() == delivery_->id()) {
      continue;
    }
    if (run.commit() != event.commit()) break;
    ASSIGN_OR_RETURN(const records::RunPlan plan, ReadEventPlan(database, RunId{run.id()}));
    if (ValueOf(plan.event_values(), "cron") == ValueOf(event.values(), "cron")) return run.id();
  }
  return std::nullopt;
}

}  // namespace buildml::server
