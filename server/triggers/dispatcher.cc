#include "server/triggers/dispatcher.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/api/times.h"
#include "common/base/log.h"
#include "server/control/repo_commands.h"
#include "server/control/repo_settings.h"
#include "server/statuses/outbox.h"
#include "server/store/repos.h"
#include "server/triggers/deliveries.h"
#include "server/triggers/missed_pushes.h"
#include "server/triggers/schedules.h"

namespace buildml::server {
namespace {

constexpr int kMostBusyLanes = 32;
// Scans stop short of that, so that they leave room for deliveries.
constexpr int kMostLanesForScans = 8;
constexpr absl::Duration kRestAfterError = absl::Seconds(5);
constexpr absl::Duration kCatchUpRetry = absl::Minutes(1);
constexpr absl::Duration kPruneInterval = absl::Hours(1);

}  // namespace

TriggerDispatcher::TriggerDispatcher(Core& core, const TriggerSettings& settings)
    : core_(core), settings_(settings), errand_(core.notifier, {kPendingTopic, kReposTopic}) {
  errand_.Start("act on deliveries", [this] { return Dispatch(); });
}

absl::StatusOr<absl::Time> TriggerDispatcher::Dispatch() {
  ASSIGN_OR_RETURN(absl::Time next, FireDueSchedules());
  ASSIGN_OR_RETURN(const auto due, core_.readers.Get(DueTimes));
  ASSIGN_OR_RETURN(const std::vector<v1::Repo> repos, core_.readers.Get(ListRepos, "", -1));
  for (auto& [name, lane] : lanes_) {
    if (!std::ranges::binary_search(repos, name, {}, &v1::Repo::name)) lane.settings.clear();
  }
  std::erase_if(lanes_,
                [](const auto& lane) { return lane.second.settings.empty() && !lane.second.busy; });
  auto busy_lanes = static_cast<int>(
      std::ranges::count_if(lanes_, [](const auto& lane) { return lane.second.busy.load(); }));
  for (const v1::Repo& repo : repos) {
    const auto first = due.find(repo.name());
    const absl::Time delivery_due = first == due.end() ? absl::InfiniteFuture() : first->second;
    next = std::min(next, Consider(repo, delivery_due, busy_lanes));
  }
  ASSIGN_OR_RETURN(const absl::Time prune, PruneIfDue());
  return std::min(next, prune);
}

absl::StatusOr<absl::Time> TriggerDispatcher::FireDueSchedules() {
  ASSIGN_OR_RETURN(const absl::Time due, core_.readers.Get(NextScheduleTime));
  if (due > absl::Now()) return due;
  RETURN_IF_ERROR(
      core_.loop.Call([](Turn& turn) { return FireSchedules(turn.database, turn.now); }));
  return absl::Now();
}

absl::StatusOr<absl::Time> TriggerDispatcher::PruneIfDue() {
  if (settings_.keep_deliveries == absl::ZeroDuration()) return absl::InfiniteFuture();
  if (next_prune_ > absl::Now()) return next_prune_;
  bool more = false;
  RETURN_IF_ERROR(core_.loop.Call([&](Turn& turn) -> absl::Status {
    const absl::Time limit = turn.now - settings_.keep_deliveries;
    ASSIGN_OR_RETURN(more, PruneDeliveries(turn.database, limit));
    return PruneStatuses(turn.database, limit);
  }));
  next_prune_ = absl::Now() + (more ? absl::ZeroDuration() : kPruneInterval);
  return next_prune_;
}

// A lane that ends wakes the dispatcher, so whatever waits for one needs no time.
absl::Time TriggerDispatcher::Consider(const v1::Repo& repo, absl::Time delivery_due,
                                       int& busy_lanes) {
  Lane& lane = lanes_[repo.name()];
  if (lane.busy) return absl::InfiniteFuture();
  if (std::string settings = repo.SerializeAsString(); settings != lane.settings) {
    lane.settings = std::move(settings);
    lane.watcher.emplace(core_, [this] { return errand_.stopping(); });
    lane.next_scan = absl::InfinitePast();
  }
  const absl::Time now = absl::Now();
  const absl::Time due = std::max(lane.not_before, std::min(delivery_due, lane.next_scan));
  if (due > now) return due;
  const bool handle = delivery_due <= now;
  if (busy_lanes >= (handle ? kMostBusyLanes : kMostLanesForScans)) {
    return handle ? absl::InfiniteFuture() : delivery_due;
  }
  ++busy_lanes;
  lane.busy = true;
  lane.thread = std::jthread([this, repo, handle, scan = lane.next_scan <= now, &lane] {
    Work(repo, handle, scan, lane);
    lane.busy = false;
    core_.notifier.Notify(kPendingTopic);
  });
  return absl::InfiniteFuture();
}

void TriggerDispatcher::Work(const v1::Repo& repo, bool handle, bool scan, Lane& lane) {
  absl::Status status = handle ? lane.watcher->HandleDue(repo) : absl::OkStatus();
  if (!status.ok()) lane.not_before = absl::Now() + kRestAfterError;
  if (scan) {
    // A scan that a change of settings causes is no time to catch up: no webhook was lost to that.
    const bool catch_up = lane.next_catch_up <= absl::Now();
    status.Update(lane.watcher->Scan(repo, catch_up));
    const absl::Time now = absl::Now();
    absl::Duration wait =
        IsPolled(repo) ? FromProto(repo.poll_interval()) : settings_.schedule_refresh;
    if (catch_up && !lane.watcher->last_scan_failed()) {
      lane.next_catch_up = now + settings_.schedule_refresh;
    } else if (catch_up && ReliesOnWebhooks(repo)) {
      wait = std::min(wait, kCatchUpRetry);
    }
    lane.next_scan = now + wait;
  }
  if (!status.ok() && !errand_.stopping()) LogWarning(repo.name(), ": ", status.message());
}

}  // namespace buildml::server
