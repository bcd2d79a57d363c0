#include "server/forge/triggers/fork_lane.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "common/base/log.h"
#include "server/forge/triggers/topics.h"
#include "server/remotes/git_calls.h"
#include "server/storage/db/deliveries.h"

namespace buildml::server {
namespace {

constexpr size_t kMostForkWorkers = 32;
// So that a silent git host leaves workers for the repositories on others.
constexpr int kMostForkWorkersForHost = 8;
constexpr absl::Duration kForkRestAfterError = absl::Seconds(5);

// Null if none of `repos`, which are sorted, has the name.
const v1::Repo* RepoAmong(const std::vector<v1::Repo>& repos, const std::string& name) {
  const auto found = std::ranges::lower_bound(repos, name, {}, &v1::Repo::name);
  return found == repos.end() || found->name() != name ? nullptr : &*found;
}

}  // namespace

absl::StatusOr<absl::Time> ForkLane::Dispatch(const std::vector<v1::Repo>& repos) {
  const absl::Time now = absl::Now();
  absl::Time next = absl::InfiniteFuture();
  std::erase_if(workers_, [&](const auto& entry) {
    const Worker& worker = entry.second;
    if (worker.busy) return false;
    if (worker.not_before > now) next = std::min(next, worker.not_before);
    return worker.not_before <= now;
  });
  for (auto& [name, worker] : workers_) {
    const v1::Repo* const repo = RepoAmong(repos, name);
    if (repo == nullptr || repo->url() != worker.url) worker.is_outdated = true;
  }
  ASSIGN_OR_RETURN(const auto due, readers_.Get(DueTimes, DeliveryLane::kForks));
  std::erase_if(served_, [&due](const auto& entry) { return !due.contains(entry.first); });
  std::vector<std::pair<absl::Time, const v1::Repo*>> ready;
  for (const auto& [repository, time] : due) {
    const v1::Repo* const repo = RepoAmong(repos, repository);
    if (repo == nullptr || workers_.contains(repository)) continue;
    const absl::Time start =
        time > now ? time
                   : now + handler_.rate_limits().DelayEvent(RateLimits::ForksOf(repository));
    if (start > now) {
      next = std::min(next, start);
    } else {
      ready.emplace_back(served_.try_emplace(repository, time).first->second, repo);
    }
  }
  std::ranges::sort(ready);
  for (const auto& [since, repo] : ready) {
    if (workers_.size() == kMostForkWorkers) break;
    const std::string host = RemoteNameOf(repo->url());
    const auto is_on_host = [&host](const auto& entry) { return entry.second.host == host; };
    if (std::ranges::count_if(workers_, is_on_host) == kMostForkWorkersForHost) continue;
    served_[repo->name()] = now;
    Start(*repo);
  }
  return next;
}

void ForkLane::Start(const v1::Repo& repo) {
  Worker& worker = workers_[repo.name()];
  worker.url = repo.url();
  worker.host = RemoteNameOf(repo.url());
  worker.thread = std::jthread([this, repo, &worker] {
    const Mirrors::Cancelled cancelled = [&] { return cancelled_() || worker.is_outdated; };
    if (const absl::Status status = HandleFirst(repo, cancelled); !status.ok()) {
      worker.not_before = absl::Now() + kForkRestAfterError;
      if (!cancelled()) LogWarning(repo.name(), ": ", status.message());
    }
    worker.busy = false;
    notifier_.Notify(kPendingTopic);
  });
}

absl::Status ForkLane::HandleFirst(const v1::Repo& repo, const Mirrors::Cancelled& cancelled) {
  ASSIGN_OR_RETURN(std::vector<v1::Delivery> due,
                   readers_.Get(DueDeliveries, repo.name(), DeliveryLane::kForks, absl::Now()));
  if (due.empty() || !handler_.rate_limits().CountEvent(RateLimits::ForksOf(repo.name()))) {
    return absl::OkStatus();
  }
  return handler_.Handle(repo, std::move(due.front()), cancelled);
}

}  // namespace buildml::server
