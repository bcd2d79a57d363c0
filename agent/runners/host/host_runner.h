// Running a job as plain processes.

#ifndef AGENT_RUNNERS_HOST_HOST_RUNNER_H_
#define AGENT_RUNNERS_HOST_HOST_RUNNER_H_

#include "agent/runners/supervisor/local_runner.h"

namespace buildml::agent {

// Runs a job's scripts directly on the host. Its supervisor adopts and reaps every process that
// they start.
class HostRunner final : public LocalRunner {
 public:
  using LocalRunner::LocalRunner;

  absl::Status SetUp(Job& job, const AttemptDeps& deps, const Note& note,
                     const Interrupt& stop) const override;
  absl::StatusOr<ShellCommand> Shell(const Job& job, const ShellOptions& options) const override;
  absl::StatusOr<std::optional<Gateway>> OpenGateway(Job& job) const override;
  absl::StatusOr<v1::Outcome> Run(const Job& job, SupervisorPoller& poller,
                                  JobLog& log) const override;
  bool LeavesSupervisorReusable(const Job& job) const override;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_HOST_HOST_RUNNER_H_
