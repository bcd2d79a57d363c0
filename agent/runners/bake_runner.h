// Running a bake job's build.

#ifndef AGENT_RUNNERS_BAKE_RUNNER_H_
#define AGENT_RUNNERS_BAKE_RUNNER_H_

#include <string>

#include "absl/status/statusor.h"
#include "agent/runners/job.h"
#include "agent/runners/watch.h"

namespace buildml::agent {

// Runs the buildx command that set-up made. `log` is the one that `watch` writes to. An error is
// the host's fault.
absl::StatusOr<v1::Outcome> RunBake(const Job& job, Watch& watch, JobLog& log);

// The kind of failure that buildx's last words tell of.
v1::FailureKind BuildFailureKind(absl::string_view error);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_BAKE_RUNNER_H_
