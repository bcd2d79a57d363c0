// The part of set-up that only a bake job has.

#ifndef AGENT_ATTEMPT_BAKE_SETUP_H_
#define AGENT_ATTEMPT_BAKE_SETUP_H_

#include "absl/status/status.h"
#include "agent/attempt/services.h"
#include "agent/runners/job.h"
#include "agent/state/job_log.h"

namespace buildml::agent {

// Once the source and inputs are in place, writes the bake file, secrets and logins, and puts the
// command in `job.launch`. Errors are as for SetUp.
absl::Status SetUpBake(Job& job, const Services& services, const Note& note, const Interrupt& stop);

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_BAKE_SETUP_H_
