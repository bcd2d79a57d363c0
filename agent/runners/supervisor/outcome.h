// Turning what a runner saw of a job into its outcome.

#ifndef AGENT_RUNNERS_SUPERVISOR_OUTCOME_H_
#define AGENT_RUNNERS_SUPERVISOR_OUTCOME_H_

#include <cstdint>
#include <optional>
#include <string>

#include "agent/state/job.h"

namespace buildml::agent {

// How long to wait, after a script, for processes that it left with the log open, if any is a
// daemon. A filter is a process that reads a pipe, as `tee` does in "exec > >(tee log)", and ends
// by itself once it has passed everything on. Any other counts as a daemon, which may never end.
inline constexpr absl::Duration kDaemonDrainTime = absl::Seconds(1);
// Replaces kDaemonDrainTime when only filters are left.
inline constexpr absl::Duration kFilterDrainTime = absl::Seconds(10);
// A job that is stopped has its filters sent SIGTERM this much later than its other processes.
inline constexpr absl::Duration kFilterStopDelay = absl::Seconds(1);
inline constexpr char kFilterKilledNote[] =
    "a process that passes output on to the log did not end in time, and was killed";

// Why a script was ended from outside.
enum class StopReason : uint8_t {
  kNone,
  kStop,
  kTimeLimit,
  // The supervisor got a signal, as it does when the host shuts down.
  kSignal,
  // The job went past a limit on disk, processes or masks, and is killed with no grace.
  kExcess,
};

// A runner's observations of how a job's scripts ended.
struct Observed {
  int run_status = 0;
  int finally_status = 0;
  StopReason stop_reason = StopReason::kNone;
  bool finally_timed_out = false;
  bool killed_for_memory = false;
  Bytes peak_memory;
  std::optional<absl::Duration> cpu_time;
  // What messages call the script that `run_status` and `stop_reason` are about.
  std::string script = "the script";
  // A failure that no exit status stands for, such as a step's own time limit.
  std::optional<v1::Outcome> problem;
};

// The job's outcome. The first thing that went wrong decides it: `finally` cannot hide or replace a
// failure of `run`.
v1::Outcome ToOutcome(const Job& job, const Observed& observed);

// "exited with status 132", with the signal that such a status stands for.
std::string ExitPhrase(int status);

// The failure of a job that reached its limit of processes.
v1::Outcome TooManyProcesses(const Job& job);

// If `ending`, the status of ending the job's processes, is an error, records that they may live
// on. Returns `ending`.
absl::Status NoteLeftovers(const Job& job, absl::Status ending);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_OUTCOME_H_
