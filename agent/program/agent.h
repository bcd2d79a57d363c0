// The agent's parts, joined.

#ifndef AGENT_PROGRAM_AGENT_H_
#define AGENT_PROGRAM_AGENT_H_

#include <memory>

#include "agent/attempt/attempt_table.h"
#include "agent/link/chore.h"
#include "agent/link/host_reporter.h"
#include "agent/link/link.h"
#include "agent/program/settings.h"
#include "agent/program/state_folder.h"

namespace buildml::agent {

// Destroying it leaves jobs running, for the next agent on this state folder to adopt.
class Agent {
 public:
  // Looks at the host and adopts the attempts in `state`.
  Agent(const Settings& settings, StateFolder state, rpc::Connection server);
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;
  ~Agent() { ending_.Raise(); }

  // Serves until Stop, or until the server refuses this agent, which is the error returned.
  absl::Status Run();
  // Thread-safe.
  void Stop() { link_.Close(); }

 private:
  Services MakeServices();
  void Obey(const v1::AttachResponse& orders);
  void Tidy();
  void RemoveStrayContainers();

  const Settings settings_;
  const StateFolder state_;
  Interrupt ending_;
  const std::unique_ptr<Engine> engine_;
  const std::unique_ptr<Builder> builder_;
  Stores stores_;
  Outbox outbox_;
  Link link_;
  HostReporter reporter_;
  AttemptTable attempts_;
  // Made once the attempts are adopted, or it would take their containers for strays.
  std::optional<Chore> tidier_;
};

}  // namespace buildml::agent

#endif  // AGENT_PROGRAM_AGENT_H_
