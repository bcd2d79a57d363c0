// The part of set-up that only a bake job has.

#ifndef AGENT_RUNNERS_BAKE_BAKE_SETUP_H_
#define AGENT_RUNNERS_BAKE_BAKE_SETUP_H_

#include "absl/status/status.h"
#include "agent/setup/attempt_deps.h"
#include "agent/state/job.h"
#include "agent/state/job_log.h"

namespace buildml::agent {

// Once the source and inputs are in place, writes the bake file, secrets and logins, and puts the
// command in `job.launch`. Errors are as for Runner::SetUp.
absl::Status SetUpBake(Job& job, const AttemptDeps& deps, const Note& note, const Interrupt& stop);
// The same in a Pod, whose other container is the builder and shares `folder`.
absl::Status SetUpPodBake(Job& job, const AttemptDeps& deps, const Path& folder, const Note& note,
                          const Interrupt& stop);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_BAKE_BAKE_SETUP_H_
