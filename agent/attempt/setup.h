// Making an attempt ready to run.

#ifndef AGENT_ATTEMPT_SETUP_H_
#define AGENT_ATTEMPT_SETUP_H_

#include "absl/status/statusor.h"
#include "agent/attempt/services.h"
#include "agent/runners/job.h"
#include "agent/state/job_log.h"

namespace buildml::agent {

// Lays out the job's source, inputs, caches and scripts, gets its image, and fills in
// `job.launch`. It starts from nothing, so it can follow a set-up that was cut short. Whatever it
// returns, the caller must release the caches in `job.launch`.
absl::Status SetUp(Job& job, const Services& services, const Note& note, const Interrupt& stop);

// How to start this agent's containers. It names no image.
absl::StatusOr<records::Container> DescribeEngine(const Services& services,
                                                  const Cancelled& cancelled);

// The outcome of an attempt whose set-up gave `error`.
v1::Outcome SetUpFailure(const absl::Status& error);

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_SETUP_H_
