// Decides when to act on deliveries, fire schedules, poll and prune.

#ifndef SERVER_FORGE_TRIGGERS_DISPATCHER_H_
#define SERVER_FORGE_TRIGGERS_DISPATCHER_H_

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <thread>

#include "server/forge/triggers/fork_lane.h"
#include "server/forge/triggers/settings.h"
#include "server/forge/triggers/watcher.h"
#include "server/loop/background_worker.h"

namespace buildml::server {

// A repository with work has a thread to itself, so its deliveries are taken in order and a slow
// remote holds up no other. Its forks' pull requests have another. The dispatcher works while it
// lives. The loop must have started.
class TriggerDispatcher {
 public:
  TriggerDispatcher(Readers& readers, Loop& loop, Mirrors& mirrors, RemoteCalls& calls,
                    Notifier& notifier, DeliveryHandler& handler, const pipeline::Limits& limits,
                    const TriggerSettings& settings);
  ~TriggerDispatcher() { worker_.Stop(); }

 private:
  struct RepoWorker {
    // The serialized repository that `watcher` was made for. Empty once the repository is removed.
    std::string settings;
    // The repository's URL when `thread` was last started.
    std::string url;
    // Tells `thread` to stop, since the repository has been removed or has another URL.
    std::atomic<bool> is_outdated = false;
    // While `busy` is set, the members below belong to `thread`.
    std::atomic<bool> busy = false;
    std::optional<RepoWatcher> watcher;
    absl::Time next_scan = absl::InfinitePast();
    // The first scan after this time also looks for pushes whose webhook never came.
    absl::Time next_catch_up = absl::InfinitePast();
    absl::Time not_before = absl::InfinitePast();
    std::jthread thread;
  };

  // The workers that are busy, in all and by the remote of their repository.
  struct BusyWorkers {
    int all = 0;
    std::map<std::string, int> by_remote;
  };

  // Each returns the time at which it is next due.
  absl::StatusOr<absl::Time> Dispatch();
  absl::StatusOr<absl::Time> FireDueSchedules();
  absl::StatusOr<absl::Time> PruneIfDue();
  absl::Time Consider(const v1::Repo& repo, absl::Time delivery_due, BusyWorkers& busy);

  void Work(const v1::Repo& repo, bool handle, bool scan, RepoWorker& worker);

  Readers& readers_;
  Loop& loop_;
  Mirrors& mirrors_;
  RemoteCalls& calls_;
  Notifier& notifier_;
  DeliveryHandler& handler_;
  const pipeline::Limits& limits_;
  const TriggerSettings settings_;
  BackgroundWorker worker_;
  absl::Time next_prune_ = absl::InfinitePast();
  std::map<std::string, RepoWorker> workers_;
  ForkLane forks_;
};

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_DISPATCHER_H_
