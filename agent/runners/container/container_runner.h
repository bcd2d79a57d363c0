// Running a job in a container of its image.

#ifndef AGENT_RUNNERS_CONTAINER_CONTAINER_RUNNER_H_
#define AGENT_RUNNERS_CONTAINER_CONTAINER_RUNNER_H_

#include "agent/runners/supervisor/local_runner.h"

namespace buildml::agent {

// Runs a job in a container. One that ends by itself is left for CleanUp to remove, so that the
// outcome need not wait for the engine.
class ContainerRunner final : public LocalRunner {
 public:
  using LocalRunner::LocalRunner;

  absl::Status SetUp(Job& job, const AttemptDeps& deps, const Note& note,
                     const Interrupt& stop) const override;
  absl::StatusOr<ShellCommand> Shell(const Job& job, const ShellOptions& options) const override;
  absl::StatusOr<std::optional<Gateway>> OpenGateway(Job& job) const override;
  absl::StatusOr<v1::Outcome> Run(const Job& job, SupervisorPoller& poller,
                                  JobLog& log) const override;
  bool UndoStart(const Job& job, const AttemptDeps& deps, const v1::Outcome& result) const override;
  absl::Status EndLeftovers(const Job& job) const override;
  void CleanUp(const Job& job, const Cancelled& cancelled) const override;

 protected:
  // A shell's processes end with the container.
  bool ShellsOutliveJob() const override { return false; }
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_CONTAINER_CONTAINER_RUNNER_H_
