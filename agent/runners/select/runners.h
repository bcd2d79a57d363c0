// Choosing the runner for a job. A new runner is added here.

#ifndef AGENT_RUNNERS_SELECT_RUNNERS_H_
#define AGENT_RUNNERS_SELECT_RUNNERS_H_

#include <span>

#include "agent/runners/bake/bake_runner.h"
#include "agent/runners/container/container_runner.h"
#include "agent/runners/host/host_runner.h"
#include "agent/runners/pod/pod_runner.h"
#include "common/api/pod_builder_contract.h"

namespace buildml::agent {

// Every runner that this agent has. Thread-safe.
class Runners {
 public:
  // "`program` supervise ROOM" must call ServeSupervisors. No process starts before the first job.
  // `container` is null unless this agent is in a Pod, and must outlive the runners.
  explicit Runners(Path program, JobContainer* container = nullptr)
      : pool_(std::move(program)),
        in_pod_(container != nullptr),
        pod_(pool_, container),
        bake_(pool_, in_pod_ ? container->shared() / pod_contract::kBuilderFolder : Path()) {}

  const Runner& For(const v1::JobSpec& spec) const { return Choose(spec, in_pod_); }
  // The runner that a supervisor on this machine uses for the job.
  const LocalRunner& LocalFor(const Job& job) const {
    return Choose(job.spec(), job.launch.in_pod());
  }
  // Whether any runner's job may still be using the folder, for an attempt whose order is lost.
  static bool MayBeUsing(const AttemptFolder& folder) { return HasSupervisor(folder); }

 private:
  const LocalRunner& Choose(const v1::JobSpec& spec, bool in_pod) const;

  SupervisorPool pool_;
  const bool in_pod_;
  const PodRunner pod_;
  const BakeRunner bake_;
  const HostRunner host_{pool_};
  const ContainerRunner container_{pool_};
};

// Does the work of "buildagent-ml supervise ROOM", and returns the exit status.
int ServeSupervisors(std::span<char> room);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SELECT_RUNNERS_H_
