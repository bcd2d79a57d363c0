// The files that a job takes from the jobs that it needs.

#ifndef SERVER_PLAN_JOBS_INPUTS_H_
#define SERVER_PLAN_JOBS_INPUTS_H_

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "buildml/v1/runs.pb.h"
#include "common/pipeline/job.h"

namespace buildml::server {

// Gives an ended job of the run by its cell. The job must outlive the call that this is given to.
using EndedCells = std::function<absl::StatusOr<const v1::Job*>(int cell)>;

// The files under $BUILDML_INPUTS, by path.
absl::StatusOr<std::vector<v1::File>> GatherInputs(const pipeline::Job& job,
                                                   const EndedCells& ended);

// Asks for devices that can run each wheel among `inputs` that has code of their kind.
void AskForWheels(const std::vector<v1::File>& inputs, v1::AcceleratorRequest& request);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_INPUTS_H_
