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

// The JobRecord.release_group of each cell. It is an error for `chosen` to hold only part of a
// group, unless the run is a dry run.
absl::StatusOr<std::vector<std::string>> ReleaseGroups(const pipeline::Graph& graph,
                                                       const std::vector<bool>& chosen,
                                                       bool dry_run);

// Fails unless every job that the publishing `cell` needs has succeeded. Otherwise a failure under
// `allow_failure` would let it publish part of a release.
absl::Status CheckAllSucceeded(const pipeline::Cell& cell, const EndedCells& ended);

// Chooses the files from `inputs`, whose paths are as under $BUILDML_INPUTS. `dry_run` is the
// run's.
absl::StatusOr<records::Publish> PlanPublish(const pipeline::Publish& publish,
                                             const std::vector<v1::File>& inputs, bool dry_run);

// Describes a publish job, as in "the server publishes 2 files to the index nightly/cpu".
std::string DescribePublish(const records::Publish& publish);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_PUBLISHING_H_
