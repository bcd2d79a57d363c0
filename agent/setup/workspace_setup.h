// Making an attempt ready to run.

#ifndef AGENT_SETUP_WORKSPACE_SETUP_H_
#define AGENT_SETUP_WORKSPACE_SETUP_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "agent/setup/attempt_deps.h"
#include "agent/setup/job_view.h"
#include "agent/state/job.h"
#include "agent/state/job_log.h"

namespace buildml::agent {

// The steps of set-up that runners share. Each writes its part of `job.launch`. The arguments must
// outlive this object.
class WorkspaceSetup {
 public:
  // Takes a copy of a named cache for the job.
  using CacheSource = std::function<absl::StatusOr<NamedCaches::Copy>(const v1::HostCache&)>;

  WorkspaceSetup(Job& job, const AttemptDeps& deps, const Note& note, const Interrupt& stop)
      : job_(job), deps_(deps), note_(note), stop_(stop), cancelled_(stop.AsCancelled()) {}

  // Records the workdir and the agent's limits. Planning is quick, and can refuse a job before
  // anything is fetched for it.
  absl::Status PlanScripts(const JobView& view);
  // Records the job's variables, and returns the engine's flags for its devices. For a container
  // job, `job.launch.container` must already be set.
  absl::StatusOr<std::vector<std::string>> PlanDevicesAndVariables(const JobView& view);

  // Makes the job's folders anew, with its scripts, source and inputs.
  absl::Status WriteSourceAndInputs();
  // Does WriteSourceAndInputs, and adds the caches, the compile folder and the secret files. Even
  // after an error, the caller must release the caches in `job.launch`. Without `caches` they come
  // from the host's store.
  absl::Status WriteFiles(const JobView& view, const CacheSource& caches = {});

 private:
  absl::Status MakeFolders();
  absl::Status WriteSource();
  absl::StatusOr<std::vector<std::string>> FetchPack(const v1::FetchSourceRequest& request,
                                                     const Path& pack);
  absl::Status WriteInputs();
  // Writes the input at `index`, and returns whether it had to be downloaded.
  absl::StatusOr<bool> WriteInput(int index, BatchedDownloads& batches);
  absl::Status AttachCaches(const JobView& view, const CacheSource& caches);
  absl::Status AttachCache(const JobView& view, const CacheSource& caches, const std::string& name,
                           records::CacheMount mount);

  Job& job_;
  const AttemptDeps& deps_;
  const Note& note_;
  const Interrupt& stop_;
  const Cancelled cancelled_;
};

// The engine's settings for starting this agent's containers, with no image set.
absl::StatusOr<records::Container> DescribeEngine(Engine& engine, const AttemptSettings& settings,
                                                  const Cancelled& cancelled);
absl::StatusOr<records::Container> DescribeEngine(const AttemptDeps& deps,
                                                  const Cancelled& cancelled);

}  // namespace buildml::agent

#endif  // AGENT_SETUP_WORKSPACE_SETUP_H_
