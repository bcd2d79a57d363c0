// The supervisor's one place of waiting.

#ifndef AGENT_RUNNERS_SUPERVISOR_SUPERVISOR_POLLER_H_
#define AGENT_RUNNERS_SUPERVISOR_SUPERVISOR_POLLER_H_

#include <functional>
#include <initializer_list>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/os/signals.h"
#include "agent/runners/supervisor/disk_guard.h"
#include "agent/runners/supervisor/outcome.h"
#include "agent/state/job.h"
#include "agent/state/job_log.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// Moves the job's output to its log, and notices reasons to stop it. It takes over the process's
// signals, so there is one, in a process with one thread. `job` and `log` must outlive it.
class SupervisorPoller {
 public:
  // Waits, by calling Wait, until `done` or for `timeout`.
  using Waiter = std::function<void(absl::Duration timeout, const std::function<bool()>& done)>;

  // With `guard_disk`, a job that writes too much is reported as an excess.
  static absl::StatusOr<SupervisorPoller> Create(const Job& job, JobLog& log, bool guard_disk);

  // The descriptor for the job's output.
  int output_fd() const { return output_.write.get(); }
  // kStop, kSignal or kExcess: whichever came first.
  StopReason requested() const { return requested_; }
  // The job's failure, once `requested` is kExcess.
  const v1::Outcome& excess() const { return excess_; }
  void ReportExcess(v1::Outcome failure);
  // Looks once more for an excess, when the job's processes are gone.
  void CheckLast(bool failed);

  // Pauses for a shell, until the job's time for that is up, the agent ends the pause, or there is
  // a request. `when` is for the log.
  void Hold(absl::string_view when, const Waiter& wait);
  absl::Duration held() const { return held_; }

  // Returns when anything happens: output, a request, a child's end, `deadline`, or one of `fds`
  // becoming readable; and a few times a second.
  void Wait(absl::Time deadline, std::initializer_list<int> fds = {});
  // Logs the output that is still in the pipe.
  void Drain();
  // Logs the rest of the output, once the job can print no more.
  void EndOutput();
  // A line of buildml's own, after the output so far.
  void WriteNote(absl::string_view text);

 private:
  SupervisorPoller(const Job& job, JobLog& log);
  void Request(StopReason stop_reason);

  const Job& job_;
  JobLog& log_;
  std::optional<DiskGuard> disk_;
  absl::Time next_disk_check_;
  Pipe output_;
  Fd wake_;
  SignalReceiver signals_;
  StopReason requested_ = StopReason::kNone;
  v1::Outcome excess_;
  absl::Duration held_;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_SUPERVISOR_POLLER_H_
