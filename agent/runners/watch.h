// The supervisor's one place of waiting.

#ifndef AGENT_RUNNERS_WATCH_H_
#define AGENT_RUNNERS_WATCH_H_

#include <initializer_list>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/runners/job.h"
#include "agent/state/job_log.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// Moves the job's output to its log, and notices requests to stop. It takes over the process's
// signals, so there is one, in a process with one thread. `log` must outlive it.
class Watch {
 public:
  static absl::StatusOr<Watch> Create(const AttemptFolder& folder, JobLog& log);

  // What the job should write to.
  int output_fd() const { return output_.write.get(); }
  // kStop or kSignal, once either has come.
  Halt requested() const { return requested_; }

  // Returns when anything happens: output, a request, a child's end, `deadline`, or one of `fds`
  // becoming readable.
  void Wait(absl::Time deadline, std::initializer_list<int> fds = {});
  // Logs the output that is still in the pipe.
  void Drain();
  // Logs the rest of the output, once the job can print no more.
  void EndOutput();
  // A line of buildml's own, after the output so far.
  void WriteNote(absl::string_view text);

 private:
  Watch(Path stop_file, JobLog& log) : stop_file_(std::move(stop_file)), log_(&log) {}
  void Request(Halt halt);

  Path stop_file_;
  JobLog* log_;
  Pipe output_;
  Fd wake_;
  Fd signals_;
  Halt requested_ = Halt::kNone;
};

// Opens a pipe whose reading end does not block.
absl::StatusOr<Pipe> CreatePolledPipe();

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_WATCH_H_
