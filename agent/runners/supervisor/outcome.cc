#include "agent/runners/supervisor/outcome.h"

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"

namespace buildml::agent {

namespace {

v1::Outcome ScriptFailure(const Job& job, const Observed& observed, absl::string_view script,
                          int status) {
  const std::string exited = absl::StrCat(script, " exited with status ", status);
  if (!observed.killed_for_memory) return Failure(v1::FAILURE_KIND_SCRIPT, exited);
  const Bytes limit(job.assignment.grant().memory_limit_bytes());
  return Failure(v1::FAILURE_KIND_OUT_OF_MEMORY,
                 absl::StrCat("out of memory: the kernel killed a process of the job",
                              limit > Bytes(0) ? " at its limit of " + FormatBytes(limit) : "",
                              ", and ", exited));
}

v1::Outcome OutcomeKind(const Job& job, const Observed& observed) {
  switch (observed.stop_reason) {
    case StopReason::kStop:
      return Failure(v1::FAILURE_KIND_CANCELLED, "cancelled");
    case StopReason::kTimeLimit:
      return Failure(v1::FAILURE_KIND_TIME_LIMIT,
                     "the script ran past its time limit of " + HumanDuration(job.timeout()));
    case StopReason::kSignal:
      return Failure(v1::FAILURE_KIND_AGENT_LOST, "the job's supervisor was told to shut down");
    case StopReason::kExcess:
      return Failure(v1::FAILURE_KIND_SCRIPT, "the job went past a limit");
    case StopReason::kNone:
      break;
  }
  if (observed.run_status != 0) {
    return ScriptFailure(job, observed, "the script", observed.run_status);
  }
  if (observed.finally_timed_out) {
    return Failure(v1::FAILURE_KIND_TIME_LIMIT,
                   "`finally` ran past the agent's time limit for it of " +
                       HumanDuration(FromProto(job.launch.finally_timeout())));
  }
  if (observed.finally_status != 0) {
    return ScriptFailure(job, observed, "`finally`", observed.finally_status);
  }
  return {};
}

}  // namespace

v1::Outcome ToOutcome(const Job& job, const Observed& observed) {
  v1::Outcome outcome = OutcomeKind(job, observed);
  outcome.set_exit_code(observed.run_status != 0 ? observed.run_status : observed.finally_status);
  outcome.mutable_usage()->set_peak_memory_bytes(observed.peak_memory.count());
  if (observed.cpu_time) *outcome.mutable_usage()->mutable_cpu_time() = ToProto(*observed.cpu_time);
  return outcome;
}

v1::Outcome TooManyProcesses(const Job& job) {
  return Failure(v1::FAILURE_KIND_SCRIPT,
                 absl::StrCat("the job reached the agent's limit of ", job.launch.max_processes(),
                              " processes and threads (max_processes)"));
}

absl::Status NoteLeftovers(const Job& job, absl::Status ending) {
  if (!ending.ok()) WriteFile(job.folder.leftovers(), "").IgnoreError();
  return ending;
}

}  // namespace buildml::agent
