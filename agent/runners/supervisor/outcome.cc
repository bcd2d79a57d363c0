#include "agent/runners/supervisor/outcome.h"

#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"

namespace buildml::agent {

namespace {

v1::Outcome ScriptFailure(const Job& job, const Observed& observed, absl::string_view script,
                          int status) {
  const std::string exited = absl::StrCat(script, " ", ExitPhrase(status));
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
                     absl::StrCat(observed.script, " ran past ",
                                  job.spec().steps().empty() ? "its" : "the job's",
                                  " time limit of ", HumanDuration(job.timeout())));
    case StopReason::kSignal:
      return Failure(v1::FAILURE_KIND_AGENT_LOST, "the job's supervisor was told to shut down");
    case StopReason::kExcess:
      return Failure(v1::FAILURE_KIND_SCRIPT, "the job went past a limit");
    case StopReason::kNone:
      break;
  }
  if (observed.problem) return *observed.problem;
  if (observed.run_status != 0) {
    return ScriptFailure(job, observed, observed.script, observed.run_status);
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

std::string ExitPhrase(int status) {
  // A shell gives 128 plus the signal's number for a program that a signal ended.
  constexpr int kSignalBase = 128;
  constexpr std::pair<int, const char*> kSignals[] = {
      {SIGILL,
       "SIGILL: an illegal instruction, as when a program is built for a newer CPU than this "
       "host's"},
      {SIGABRT, "SIGABRT: a program aborted"},
      {SIGBUS, "SIGBUS: a bad memory access, as when /dev/shm is full"},
      {SIGFPE, "SIGFPE: an arithmetic error"},
      {SIGKILL, "SIGKILL"},
      {SIGSEGV, "SIGSEGV: a segmentation fault"},
      {SIGPIPE, "SIGPIPE: a program wrote to a pipe whose reader had gone"},
      {SIGTERM, "SIGTERM"}};
  std::string phrase = absl::StrCat("exited with status ", status);
  for (const auto& [signal, meaning] : kSignals) {
    if (status == kSignalBase + signal) absl::StrAppend(&phrase, " (", meaning, ")");
  }
  return phrase;
}

v1::Outcome TooManyProcesses(const Job& job) {
  if (job.launch.in_pod()) {
    return Failure(v1::FAILURE_KIND_SCRIPT,
                   "the job reached its Pod's limit of processes and threads (the kubelet's "
                   "podPidsLimit)");
  }
  return Failure(v1::FAILURE_KIND_SCRIPT,
                 absl::StrCat("the job reached the agent's limit of ", job.launch.max_processes(),
                              " processes and threads (max_processes)"));
}

absl::Status NoteLeftovers(const Job& job, absl::Status ending) {
  if (!ending.ok()) WriteFile(job.folder.leftovers(), "").IgnoreError();
  return ending;
}

}  // namespace buildml::agent
