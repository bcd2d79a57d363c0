// Learning that the machine is going away, from "buildagent-ml going-away" or from its cloud.

#ifndef AGENT_MAIN_GOING_AWAY_H_
#define AGENT_MAIN_GOING_AWAY_H_

#include <string>

#include "absl/status/statusor.h"
#include "agent/connection/host_reporter.h"
#include "agent/main/settings.h"
#include "common/base/periodic_task.h"

namespace buildml::agent {

struct GoingAwayFlags {
  std::string reason = "an operator said so";
  std::string wait = "20s";
  bool undo = false;
};

// Leaves a notice in the agent's state folder, which holds until the machine restarts, and waits
// for the agent to be rid of its attempts. False if it still has some.
absl::StatusOr<bool> AnnounceGoingAway(Flags flags, const GoingAwayFlags& going);

// Watches for notices, and gives them to `reporter`, which must outlive it. Thread-safe.
class NoticeWatcher {
 public:
  // Reads the notice in `state_dir` before it returns.
  NoticeWatcher(const Settings& settings, Path state_dir, HostReporter& reporter);
  NoticeWatcher(const NoticeWatcher&) = delete;
  NoticeWatcher& operator=(const NoticeWatcher&) = delete;
  ~NoticeWatcher() { ending_.Raise(); }

  void ReadNotice();

 private:
  void AskCloud();

  const Path state_dir_;
  const std::string boot_id_;
  HostReporter& reporter_;
  Interrupt ending_;
  // These two belong to the thread of `cloud_poller_`.
  CloudNotices cloud_;
  bool cloud_failed_ = false;
  PeriodicTask file_poller_;
  PeriodicTask cloud_poller_;
};

}  // namespace buildml::agent

#endif  // AGENT_MAIN_GOING_AWAY_H_
