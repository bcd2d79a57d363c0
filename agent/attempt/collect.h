// Taking what a finished job made.

#ifndef AGENT_ATTEMPT_COLLECT_H_
#define AGENT_ATTEMPT_COLLECT_H_

#include "agent/setup/attempt_deps.h"
#include "agent/state/job.h"
#include "agent/state/job_log.h"

namespace buildml::agent {

// Uploads the job's outputs and reports, and adds them and its values to `outcome`. A problem on
// the way becomes the outcome's failure unless it already has one.
void Collect(const Job& job, const AttemptDeps& deps, const Note& note, const Interrupt& stop,
             v1::Outcome& outcome);

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_COLLECT_H_
