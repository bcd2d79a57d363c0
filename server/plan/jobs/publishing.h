// Planning the jobs that publish. The server carries them out, with no agent.

#ifndef SERVER_PLAN_JOBS_PUBLISHING_H_
#define SERVER_PLAN_JOBS_PUBLISHING_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/pipeline/pipeline.h"
#include "server/plan/jobs/inputs.h"
#include "server/scheduler/types.h"

namespace buildml::server {

// By cell, its JobRecord.release_group. It is an error for `chosen` to hold only part of a group,
// unless the run is a dry run.
absl::StatusOr<std::vector<std::string>> ReleaseGroups(const pipeline::Graph& graph,
                                                       const std::vector<bool>& chosen,
                                                       bool dry_run);

// Under `allow_failure` a job goes on after one that it needs has failed, and so would publish part
// of a release. This refuses that.
absl::Status CheckAllSucceeded(const pipeline::Cell& cell, const EndedCells& ended);

// Chooses the files from `inputs`, whose paths are as under $BUILDML_INPUTS. `dry_run` is the
// run's.
absl::StatusOr<records::Publish> PlanPublish(const pipeline::Publish& publish,
                                             const std::vector<v1::File>& inputs, bool dry_run);

// "the server publishes 2 files to the index nightly/cpu"
std::string DescribePublish(const records::Publish& publish);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_PUBLISHING_H_
