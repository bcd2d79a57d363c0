// The builder of a bake job on a host: a container that lives as long as the build, under the job's
// limits, with a cache volume that outlives it.

#ifndef AGENT_RUNNERS_BAKE_BUILDER_CONTAINER_H_
#define AGENT_RUNNERS_BAKE_BUILDER_CONTAINER_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/engine/buildkit/builder_plan.pb.h"
#include "agent/os/interrupt.h"
#include "agent/runners/bake/job_builder.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// `job` must outlive this object.
class BuilderContainer final : public JobBuilder {
 public:
  explicit BuilderContainer(const Job& job) : job_(job) {}

  absl::Status Start(const Cancelled& cancelled) override;
  void KeepUp() override { UpdateFirewall().IgnoreError(); }
  bool RanOutOfMemory() const override;
  absl::Status CheckRunning() override;
  v1::Outcome ExplainStart(const absl::Status& error) override;
  std::optional<v1::Outcome> FindFault() override;
  // Records the cache's size, after pruning it if it is over the agent's budget.
  absl::Status Tidy(const Cancelled& cancelled) override;
  absl::Status Remove() override;

 private:
  std::map<std::string, std::string> ClientVariables() const override;
  // Sends the host's addresses to the builder's firewall, if they have changed.
  absl::Status UpdateFirewall();
  absl::Status Launch(const std::string& name);
  absl::Status AwaitDaemon(absl::Duration timeout, const Cancelled& cancelled);
  std::string LastWords() const;
  std::string SocketPath() const;
  absl::StatusOr<std::string> RunBuildx(const std::vector<std::string>& args,
                                        absl::Duration timeout, const Cancelled& cancelled) const;

  const Job& job_;
  records::BuilderPlan plan_;
  Fd folder_;
  // The name of both the container and its volume. Docker gives a name to one container at a time,
  // which keeps two builders from one volume.
  std::string name_;
  bool started_ = false;
  std::optional<Process> client_;
  Fd input_;
  std::optional<std::string> sent_addresses_;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_BAKE_BUILDER_CONTAINER_H_
