// Decides when to act on deliveries, fire schedules, poll and prune.

#ifndef SERVER_FORGE_TRIGGERS_DISPATCHER_H_
#define SERVER_FORGE_TRIGGERS_DISPATCHER_H_

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <thread>

#include "server/forge/triggers/settings.h"
#include "server/forge/triggers/watcher.h"
#include "server/loop/background_worker.h"

namespace buildml::server {

// A repository with work has a thread to itself, so its deliveries are taken in order and a slow
// remote holds up no other. It works while it lives. The core must have started, and must outlive
// it.
class TriggerDispatcher {
 public:
  TriggerDispatcher(Core& core, const TriggerSettings& settings);
  ~TriggerDispatcher() { worker_.Stop(); }

 private:
  struct RepoWorker {
    // The repository's settings that `watcher` was made for. Empty once it has been removed.
    std::string settings;
    // While it is set, the members below belong to `thread`.
    std::atomic<bool> busy = false;
    std::optional<RepoWatcher> watcher;
    absl::Time next_scan = absl::InfinitePast();
    // The first scan from then on looks for pushes whose webhook never came.
    absl::Time next_catch_up = absl::InfinitePast();
    absl::Time not_before = absl::InfinitePast();
    std::jthread thread;
  };

  // These give the time of their next call.
  absl::StatusOr<absl::Time> Dispatch();
  absl::StatusOr<absl::Time> FireDueSchedules();
  absl::StatusOr<absl::Time> PruneIfDue();
  absl::Time Consider(const v1::Repo& repo, absl::Time delivery_due, int& busy_lanes);

  void Work(const v1::Repo& repo, bool handle, bool scan, RepoWorker& worker);

  Core& core_;
  const TriggerSettings settings_;
  BackgroundWorker worker_;
  absl::Time next_prune_ = absl::InfinitePast();
  std::map<std::string, RepoWorker> workers_;
};

}  // namespace buildml::server

#endif  // SERVER_FORGE_TRIGGERS_DISPATCHER_H_
