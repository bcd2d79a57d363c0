// Checking the wheels that a job made.

#ifndef AGENT_ATTEMPT_WHEELS_H_
#define AGENT_ATTEMPT_WHEELS_H_

#include <vector>

#include "absl/status/status.h"
#include "agent/os/interrupt.h"
#include "agent/state/job_log.h"
#include "agent/workspace/outputs.h"
#include "buildml/v1/work.pb.h"

namespace buildml::agent {

// Copies each .whl among `files` to `folder`, and makes the copy its source. A process that the job
// has left can then not change a wheel between its check and its upload. Errors are as for
// CheckWheels.
absl::Status SetWheelsAside(std::vector<OutputFile>& files, const Path& folder,
                            const Interrupt& stop);

// Sets `file.wheel` for each .whl among `files` that can be read, whether or not the job has a
// `wheel` key: later jobs are placed, and publishing is allowed, by what is found here.
//
// kInvalidArgument: the job has the key, and a wheel fails a check or there is no wheel.
// kCancelled: `stop` was raised. Any other error is the host's.
absl::Status CheckWheels(const v1::JobSpec& spec, std::vector<OutputFile>& files, const Note& note,
                         const Interrupt& stop);

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_WHEELS_H_
