// The builder of a bake job in a Pod: a rootless BuildKit in the Pod's other container, which runs
// pod_contract::BuilderCommand.

#ifndef AGENT_RUNNERS_BAKE_POD_BUILDER_H_
#define AGENT_RUNNERS_BAKE_POD_BUILDER_H_

#include <map>
#include <optional>
#include <string>

#include "agent/engine/buildkit/buildx.h"
#include "agent/runners/bake/job_builder.h"

namespace buildml::agent {

// For set-up: writes the builder's settings in `folder`, which its container mounts, tells buildx
// of it, and waits for that container.
absl::Status SetUpPodBuilder(const Job& job, const Buildx& buildx, const Path& folder,
                             const Interrupt& stop);

class PodBuilder final : public JobBuilder {
 public:
  explicit PodBuilder(const Job& job) : folder_(BuilderFolder(job.folder)) {}

  absl::Status Start(const Cancelled& cancelled) override;
  void KeepUp() override { ReadOutput(absl::ZeroDuration()); }
  absl::Status CheckRunning() override;
  v1::Outcome ExplainStart(const absl::Status& error) override;
  std::optional<v1::Outcome> FindFault() override;
  absl::Status Remove() override;

 private:
  std::map<std::string, std::string> ClientVariables() const override;
  // Takes what the builder prints within `wait`, and notices its end.
  void ReadOutput(absl::Duration wait);
  // The failure for a container that has ended without a word. Only Kubernetes knows why.
  std::optional<v1::Outcome> FindKill() const;

  const Path folder_;
  // The builder stops once this is closed.
  Fd life_;
  Fd output_;
  std::string last_words_;
  bool ended_ = false;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_BAKE_POD_BUILDER_H_
