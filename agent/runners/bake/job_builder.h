// What a bake job's supervisor needs of the BuildKit that it builds with.

#ifndef AGENT_RUNNERS_BAKE_JOB_BUILDER_H_
#define AGENT_RUNNERS_BAKE_JOB_BUILDER_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "agent/os/interrupt.h"
#include "agent/state/job.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// The folder that a job's builder shares with its supervisor.
inline Path BuilderFolder(const AttemptFolder& folder) { return folder.bake() / "builder"; }

// The builder of one job. It stops by itself if this process dies.
class JobBuilder {
 public:
  virtual ~JobBuilder() = default;

  // Starts the builder, and returns once it takes builds.
  virtual absl::Status Start(const Cancelled& cancelled) = 0;
  // `argv` with the job's environment, pointed at this builder.
  Command ClientCommand(const Job& job, std::vector<std::string> argv) const {
    Command command = {.argv = std::move(argv),
                       .env = ClientVariables(),
                       .inherit_env = false,
                       .directory = job.launch.workdir()};
    command.env.insert(job.launch.env().begin(), job.launch.env().end());
    return command;
  }
  // Called every so often during a build. A builder for which this fails ends.
  virtual void KeepUp() {}

  // Whether the kernel is known to have killed a step, or the builder, at the job's memory limit.
  virtual bool RanOutOfMemory() const { return false; }
  // OK while the builder runs, and otherwise an error that says why it ended.
  virtual absl::Status CheckRunning() = 0;
  // The job's failure for a builder that did not start, with `error` from Start.
  virtual v1::Outcome ExplainStart(const absl::Status& error) = 0;
  // The job's failure if the builder, or what it runs on, has stopped working.
  virtual std::optional<v1::Outcome> FindFault() = 0;

  // Looks after the cache that outlives the job, if there is one.
  virtual absl::Status Tidy(const Cancelled&) { return absl::OkStatus(); }
  virtual absl::Status Remove() = 0;

 private:
  // The variables that point buildx at this builder.
  virtual std::map<std::string, std::string> ClientVariables() const = 0;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_BAKE_JOB_BUILDER_H_
