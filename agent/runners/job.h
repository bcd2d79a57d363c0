// What the two runners have in common: the job they are given, and how its end is judged.

#ifndef AGENT_RUNNERS_JOB_H_
#define AGENT_RUNNERS_JOB_H_

#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "agent/state/attempt_folder.h"
#include "agent/state/records.pb.h"

namespace buildml::agent {

// An attempt that is set up and ready to run.
struct Job {
  AttemptFolder folder;
  v1::Assignment assignment;
  records::Launch launch;

  const v1::JobSpec& spec() const { return assignment.spec(); }
  // Of `run`; infinite when the job has none.
  absl::Duration timeout() const;
};

// Why `run` was ended from outside.
enum class Halt : uint8_t {
  kNone,
  kStop,
  kTimeLimit,
  // The supervisor got a signal, as it does when the host shuts down.
  kSignal,
};

// What a runner saw.
struct Observed {
  int run_status = 0;
  int finally_status = 0;
  Halt halt = Halt::kNone;
  bool finally_timed_out = false;
  bool killed_for_memory = false;
  Bytes peak_memory;
};

// The first thing that went wrong decides: `finally` cannot hide or replace a failure of `run`.
v1::Outcome Judge(const Job& job, const Observed& observed);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_JOB_H_
