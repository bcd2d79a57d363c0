// Starting supervisors without loading the program anew for each.

#ifndef AGENT_RUNNERS_LAUNCHER_H_
#define AGENT_RUNNERS_LAUNCHER_H_

#include <mutex>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "agent/state/attempt_folder.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// Loading the program's libraries costs many times what a short job does, and a fork about as much.
// So one process, which has no threads, is loaded once and forks supervisors, and one that has run
// a plain host job is given the next. That process exits after an idle minute, and is started again
// when needed. Supervisors that have a job outlive it. Thread-safe.
class Launcher {
 public:
  // "`program` supervise ROOM" must call ServeLaunches.
  explicit Launcher(Path program) : program_(std::move(program)) {}
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher() { Dismiss(); }

  // Has a supervisor started with `in` and `out` as its standard streams. They stay open from now
  // until it ends, or is known never to start.
  absl::Status Launch(const AttemptFolder& folder, int in, int out);

 private:
  absl::Status Start(const AttemptFolder& folder);
  void Dismiss();

  const Path program_;
  std::mutex mutex_;
  std::optional<Process> process_;
  Fd socket_;
};

// Serves the Launcher at standard input, and returns the exit status. `room` is the argument, over
// which each supervisor writes its folder for `ps` to show.
int ServeLaunches(std::span<char> room);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_LAUNCHER_H_
