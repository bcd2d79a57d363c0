// The poll loop through which a supervisor does all its waiting.

#ifndef AGENT_RUNNERS_SUPERVISOR_SUPERVISOR_POLLER_H_
#define AGENT_RUNNERS_SUPERVISOR_SUPERVISOR_POLLER_H_

#include <functional>
#include <initializer_list>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/os/signals.h"
#include "agent/runners/supervisor/disk_guard.h"
#include "agent/runners/supervisor/mark_filter.h"
#include "agent/runners/supervisor/outcome.h"
#include "agent/state/job.h"
#include "agent/state/job_log.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// Moves the job's output to its log, and notices reasons to stop the job. It takes over the
// process's signals, so a process may have only one, and only one thread. `job` and `log` must
// outlive it.
class SupervisorPoller {
 public:
  // Waits, by calling Wait, until `done` or for `timeout`.
  using Waiter = std::function<void(absl::Duration timeout, const std::function<bool()>& done)>;

  // With `guard_disk`, a job that writes too much to disk makes `requested` return kExcess.
  static absl::StatusOr<SupervisorPoller> Create(const Job& job, JobLog& log, bool guard_disk);

  // The descriptor for the job's output.
  int output_fd() const { return output_.write.get(); }
  // From now on, takes each `mark` out of the output, and counts it.
  void FilterMarks(std::string mark) { marks_.emplace(std::move(mark)); }
  int marks() const { return marks_ ? marks_->count() : 0; }
  // Why the job should stop: the first of kStop, kSignal and kExcess to happen, or kNone.
  StopReason requested() const { return requested_; }
  // The job's failure, once `requested` is kExcess.
  const v1::Outcome& excess() const { return excess_; }
  void ReportExcess(v1::Outcome failure);
  // Makes a count of the job's files give way at `time`, so that a script can be stopped then.
  void SetTimeLimit(absl::Time time) { time_limit_ = time; }
  // Checks the limits on disk and masked values once more, when the job's processes are gone.
  void CheckLast(bool failed);

  // Holds the job for a debug shell, until the hold's time is up, the agent ends it, or `requested`
  // is set. `when` is for the log.
  void Hold(absl::string_view when, const Waiter& wait);
  absl::Duration held() const { return held_; }

  // Returns when anything happens: output, a request, a child's end, `deadline`, or one of `fds`
  // becoming readable; and a few times a second.
  void Wait(absl::Time deadline, std::initializer_list<int> fds = {});
  // Logs the output that is still in the pipe.
  void Drain();
  // Logs the rest of the output, once no process that may print is left.
  void EndOutput();
  // Logs the output so far, and then a line of buildml's own.
  void WriteNote(absl::string_view text);

 private:
  SupervisorPoller(const Job& job, JobLog& log);
  void Request(StopReason stop_reason);
  void Log(absl::string_view output);
  // Whether a stop or the time limit is due, so that slow work must give way.
  bool IsDue() const;

  const Job& job_;
  JobLog& log_;
  std::optional<DiskGuard> disk_;
  absl::Time next_disk_check_;
  absl::Time time_limit_ = absl::InfiniteFuture();
  Pipe output_;
  std::optional<MarkFilter> marks_;
  Fd wake_;
  SignalReceiver signals_;
  StopReason requested_ = StopReason::kNone;
  v1::Outcome excess_;
  absl::Duration held_;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_SUPERVISOR_POLLER_H_
