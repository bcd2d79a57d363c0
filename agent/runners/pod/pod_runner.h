// Running a job in the other container of the agent's Pod.

#ifndef AGENT_RUNNERS_POD_POD_RUNNER_H_
#define AGENT_RUNNERS_POD_POD_RUNNER_H_

#include "agent/runners/pod/job_container.h"
#include "agent/runners/supervisor/local_runner.h"

namespace buildml::agent {

// Runs a Pod's one job under the wrapper that a host's containers have, so its scripts see the
// same. If the container ends for a cause that cannot be seen from here, the result is a lost
// agent.
class PodRunner final : public LocalRunner {
 public:
  // `container` must outlive the runner. It is null in a supervisor, which sets nothing up.
  PodRunner(SupervisorPool& pool, JobContainer* container)
      : LocalRunner(pool), container_(container) {}

  absl::Status SetUp(Job& job, const AttemptDeps& deps, const Note& note,
                     const Interrupt& stop) const override;
  absl::StatusOr<ShellCommand> Shell(const Job& job, const ShellOptions& options) const override;
  absl::StatusOr<std::optional<Gateway>> OpenGateway(Job& job) const override;
  absl::StatusOr<v1::Outcome> Run(const Job& job, SupervisorPoller& poller,
                                  JobLog& log) const override;

  // A container starts only once, and its processes end with the Pod at the latest.
  bool UndoStart(const Job&, const AttemptDeps&, const v1::Outcome&) const override {
    return false;
  }
  absl::Status EndLeftovers(const Job&) const override { return absl::OkStatus(); }

 private:
  JobContainer* const container_;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_POD_POD_RUNNER_H_
