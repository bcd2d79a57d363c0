// The part of a bake job's set-up that plans its builder.

#ifndef AGENT_RUNNERS_BAKE_BUILDER_SETUP_H_
#define AGENT_RUNNERS_BAKE_BUILDER_SETUP_H_

#include "absl/status/status.h"
#include "agent/engine/buildkit/bake_file.h"
#include "agent/setup/attempt_deps.h"
#include "agent/state/job.h"
#include "agent/state/job_log.h"

namespace buildml::agent {

// Writes the files that BuilderContainer reads, and puts the engine in `job.launch`.
absl::Status SetUpBuilder(Job& job, const AttemptDeps& deps, const CacheSources& caches,
                          const Note& note, const Interrupt& stop);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_BAKE_BUILDER_SETUP_H_
