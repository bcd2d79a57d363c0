// The agent as a whole: its parts, wired together.

#ifndef AGENT_MAIN_AGENT_H_
#define AGENT_MAIN_AGENT_H_

#include <memory>

#include "agent/attempt/attempt_table.h"
#include "agent/connection/host_reporter.h"
#include "agent/connection/server_connection.h"
#include "agent/connection/shells.h"
#include "agent/main/going_away.h"
#include "agent/main/host_cleaner.h"
#include "agent/main/settings.h"
#include "agent/main/state_folder.h"

namespace buildml::agent {

// A running agent. Destroying it leaves jobs running, for the next agent on this state folder to
// adopt.
class Agent {
 public:
  // Looks at the host and adopts the attempts in `state`.
  Agent(const Settings& settings, StateFolder state, rpc::Connection server);
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;

  // Serves until Stop, until an ephemeral agent's job is over, or until the server refuses this
  // agent, which is the error returned.
  absl::Status Run();

  // The methods below are thread-safe.
  void Stop() { connection_.Close(); }
  // Call it before Stop. If the machine is going away, it keeps the stream open for some seconds,
  // until the server has taken every attempt back. Returns whether the machine is going away.
  bool HandBackIfGoingAway();
  // Applies those of `settings` that need no restart. Jobs that have started keep their old
  // settings.
  void Configure(const Settings& settings);
  // A check for the service's watchdog: returns at once unless the agent is deadlocked.
  void ProveAlive();

 private:
  AttemptSettings ForAttempts(const Settings& settings) const;
  AttemptDeps MakeDeps();
  void HandleOrders(const v1::AttachResponse& orders);

  // The settings with which the agent started.
  const Settings settings_;
  const StateFolder state_;
  const std::unique_ptr<Engine> engine_;
  const std::unique_ptr<Builder> builder_;
  Stores stores_;
  ReportQueue reports_;
  ServerConnection connection_;
  const std::unique_ptr<CacheServer> cache_server_;
  HostReporter reporter_;
  NoticeWatcher notices_;
  AttemptTable attempts_;
  Shells shells_;
  // Made once the attempts are adopted.
  std::optional<HostCleaner> cleaner_;
};

}  // namespace buildml::agent

#endif  // AGENT_MAIN_AGENT_H_
