// Running a bake job's build.

#ifndef AGENT_RUNNERS_BAKE_BAKE_RUNNER_H_
#define AGENT_RUNNERS_BAKE_BAKE_RUNNER_H_

#include "agent/engine/buildkit/progress.h"
#include "agent/runners/supervisor/local_runner.h"

namespace buildml::agent {

// The supervisor runs buildx against a builder that lives as long as the build.
class BakeRunner final : public LocalRunner {
 public:
  // `pod_folder` is empty unless this agent is in a Pod. It is then the agent's path for
  // pod_contract::kBuilderFolder.
  BakeRunner(SupervisorPool& pool, Path pod_folder)
      : LocalRunner(pool), pod_folder_(std::move(pod_folder)) {}

  absl::Status SetUp(Job& job, const AttemptDeps& deps, const Note& note,
                     const Interrupt& stop) const override;
  absl::StatusOr<ShellCommand> Shell(const Job& job, const ShellOptions& options) const override;
  absl::StatusOr<std::optional<Gateway>> OpenGateway(Job& job) const override;
  absl::StatusOr<v1::Outcome> Run(const Job& job, SupervisorPoller& poller,
                                  JobLog& log) const override;
  void AnswerRequests(const Job& job, const AttemptDeps& deps,
                      const Interrupt& stop) const override;
  void RememberCaches(const Job& job, const AttemptDeps& deps) const override;
  absl::Status TrimCaches(const Job& job, const AttemptDeps& deps,
                          const Cancelled& cancelled) const override;
  // A build writes mostly to its builder, so Run watches both disks itself.
  bool NeedsDiskGuard() const override { return false; }

 private:
  const Path pod_folder_;
};

// The failure of a build whose builder still works, and whose buildx exited with `status`.
v1::Outcome ExplainFailedBuild(const Progress& progress, int status);

// Which of a job's own kinds of failure an error of BuildKit describes.
v1::FailureKind BuildFailureKind(absl::string_view error);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_BAKE_BAKE_RUNNER_H_
