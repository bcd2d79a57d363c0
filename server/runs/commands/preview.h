// RunService.PlanRun: what a run would do.

#ifndef SERVER_RUNS_COMMANDS_PREVIEW_H_
#define SERVER_RUNS_COMMANDS_PREVIEW_H_

#include "server/plan/jobs/plan_deps.h"
#include "server/plan/jobs/submitter.h"
#include "server/repos/default_branch.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/blobs/log_store.h"

namespace buildml::server {

// Thread-safe.
class RunPreviewer {
 public:
  RunPreviewer(const PlanDeps& deps, Loop& loop, DefaultBranches& default_branches,
               const BlobStore& blobs, const LogStore& logs)
      : deps_(deps), loop_(loop), default_branches_(default_branches), blobs_(blobs), logs_(logs) {}

  // Blocks, and starts nothing.
  absl::StatusOr<v1::PlanRunResponse> PlanRun(const v1::RunRequest& request,
                                              const pipeline::AssumedValues& assumed,
                                              const Submitter& submitter) const;

 private:
  absl::StatusOr<v1::PlanRunResponse> Plan(const v1::RunRequest& request,
                                           const pipeline::AssumedValues& assumed,
                                           const Submitter& submitter) const;

  const PlanDeps& deps_;
  Loop& loop_;
  DefaultBranches& default_branches_;
  const BlobStore& blobs_;
  const LogStore& logs_;
};

}  // namespace buildml::server

#endif  // SERVER_RUNS_COMMANDS_PREVIEW_H_
