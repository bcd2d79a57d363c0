// Choosing the runner for a job. A new runner is added here.

#ifndef AGENT_RUNNERS_SELECT_RUNNERS_H_
#define AGENT_RUNNERS_SELECT_RUNNERS_H_

#include <span>

#include "agent/runners/bake/bake_runner.h"
#include "agent/runners/container/container_runner.h"
#include "agent/runners/host/host_runner.h"

namespace buildml::agent {

// Every runner that this agent has. Thread-safe.
class Runners {
 public:
  // "`program` supervise ROOM" must call ServeSupervisors. No process starts before the first job.
  explicit Runners(Path program) : pool_(std::move(program)) {}

  const Runner& For(const v1::JobSpec& spec) const { return LocalFor(spec); }
  // The runner that a supervisor on this machine uses for the job.
  const LocalRunner& LocalFor(const v1::JobSpec& spec) const;
  // Whether any runner's job may still be using the folder, for an attempt whose order is lost.
  static bool MayBeUsing(const AttemptFolder& folder) { return HasSupervisor(folder); }

 private:
  SupervisorPool pool_;
  const HostRunner host_{pool_};
  const ContainerRunner container_{pool_};
  const BakeRunner bake_{pool_};
};

// Does the work of "buildagent-ml supervise ROOM", and returns the exit status.
int ServeSupervisors(std::span<char> room);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SELECT_RUNNERS_H_
