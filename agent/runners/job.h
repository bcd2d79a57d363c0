// What the runners have in common: the job they are given, and how its end is judged.

#ifndef AGENT_RUNNERS_JOB_H_
#define AGENT_RUNNERS_JOB_H_

#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "agent/state/attempt_folder.h"
#include "agent/state/records.pb.h"

namespace buildml::agent {

// After a script, processes that it left may still write to the log. A filter is one that reads a
// pipe, as `tee` does in "exec > >(tee log)", and ends by itself once it has passed everything on.
// Any other may be a daemon that never ends. These are the waits while a process has the log open.
inline constexpr absl::Duration kDaemonDrainTime = absl::Seconds(1);
// Applies when only filters are left.
inline constexpr absl::Duration kFilterDrainTime = absl::Seconds(10);
// A job that is stopped has its filters sent SIGTERM this much later than its other processes.
inline constexpr absl::Duration kFilterStopDelay = absl::Seconds(1);
inline constexpr char kFilterKilledNote[] =
    "a process that passes output on to the log did not end in time, and was killed";

// An attempt that is set up and ready to run.
struct Job {
  AttemptFolder folder;
  v1::Assignment assignment;
  records::Launch launch;

  const v1::JobSpec& spec() const { return assignment.spec(); }
  // How the job reaches the engine, for its own container or for those it starts. It names none
  // for a plain host job.
  const records::Container& engine() const {
    return launch.has_container() ? launch.container() : launch.host_engine();
  }
  // Of `run`; infinite when the job has none.
  absl::Duration timeout() const;
};

absl::StatusOr<Job> ReadJob(const AttemptFolder& folder);

// Why `run` was ended from outside.
enum class Halt : uint8_t {
  kNone,
  kStop,
  kTimeLimit,
  // The supervisor got a signal, as it does when the host shuts down.
  kSignal,
  // It went past a limit on disk, processes or masks, and is killed with no grace.
  kExcess,
};

// What a runner saw.
struct Observed {
  int run_status = 0;
  int finally_status = 0;
  Halt halt = Halt::kNone;
  bool finally_timed_out = false;
  bool killed_for_memory = false;
  Bytes peak_memory;
  std::optional<absl::Duration> cpu_time;

  // Whether `run` failed in a way that is worth a look with a shell.
  bool InvitesShell() const {
    return halt == Halt::kTimeLimit || (halt == Halt::kNone && run_status != 0);
  }
};

// The first thing that went wrong decides: `finally` cannot hide or replace a failure of `run`.
v1::Outcome Judge(const Job& job, const Observed& observed);

// The failure of a job that reached its limit of processes.
v1::Outcome TooManyProcesses(const Job& job);

// Records that processes of the job may live on if `ending` them failed, and returns it.
absl::Status NoteRemains(const Job& job, absl::Status ending);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_JOB_H_
