// Starting supervisors without loading the program anew for each.

#ifndef AGENT_OS_SUPERVISOR_POOL_H_
#define AGENT_OS_SUPERVISOR_POOL_H_

#include <functional>
#include <optional>
#include <span>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "common/base/file.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// Starts supervisors by forking one single-threaded process, because loading the program's
// libraries costs many times what a short job does. A fork costs about as much as such a job, so a
// supervisor that has run a plain host job is given the next. The forking process exits after an
// idle minute, and is started again when needed. Supervisors that have a job outlive it.
// Thread-safe.
class SupervisorPool {
 public:
  // "`program` supervise ROOM" must call ServeLaunches.
  explicit SupervisorPool(Path program) : program_(std::move(program)) {}
  SupervisorPool(const SupervisorPool&) = delete;
  SupervisorPool& operator=(const SupervisorPool&) = delete;
  ~SupervisorPool() {
    const absl::MutexLock lock(&mutex_);
    Dismiss();
  }

  // Starts a supervisor for the attempt in `folder`, with `in` and `out` as its standard streams.
  // They stay open from now until it ends, or is known never to start.
  absl::Status Launch(const Path& folder, int in, int out);

 private:
  absl::Status Start(const Path& folder) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Dismiss() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Path program_;
  absl::Mutex mutex_;
  std::optional<Process> process_ ABSL_GUARDED_BY(mutex_);
  Fd socket_ ABSL_GUARDED_BY(mutex_);
};

struct SupervisorWork {
  // Runs the attempt in `folder`, in a supervisor. Returns whether the process can run another.
  std::function<bool(const Path& folder)> supervise;
  // Records that the attempt in `folder` could not be given a supervisor.
  std::function<void(const Path& folder, const absl::Status& why)> refuse;
};

// Runs the forking process of a SupervisorPool, whose socket is standard input, and returns the
// exit status. `room` is the memory of the argument ROOM, which each supervisor overwrites with its
// folder for `ps` to show.
int ServeLaunches(std::span<char> room, const SupervisorWork& work);

}  // namespace buildml::agent

#endif  // AGENT_OS_SUPERVISOR_POOL_H_
