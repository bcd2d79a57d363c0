// Threads that run server-side steps.

#ifndef SERVER_LOOP_STEP_POOL_H_
#define SERVER_LOOP_STEP_POOL_H_

#include <atomic>
#include <memory>
#include <string>

#include "common/base/worker_pool.h"
#include "server/loop/loop.h"
#include "server/loop/server_step.h"

namespace buildml::server {

// Thread-safe. Destruction drops the steps that have not begun, and waits for the others.
class StepPool {
 public:
  StepPool(Loop& loop, const WorkerPool::Limits& limits)
      : loop_(loop), threads_(limits.threads), workers_(limits) {}

  // The steps of one `key` have a share of the threads. Returns whether the step begins at once.
  bool Start(const std::string& key, std::shared_ptr<ServerStep> step, CancelFlag cancelled);

  WorkerPool::Usage usage() const { return workers_.usage(); }
  // Whether steps wait while every thread is taken, and none has begun or answered for `patience`.
  bool IsStuck(absl::Duration patience) const;

 private:
  void NoteProgress() { last_progress_nanos_ = absl::ToUnixNanos(SteadyNow()); }

  Loop& loop_;
  const size_t threads_;
  // When a step last began or answered, by the steady clock.
  std::atomic<int64_t> last_progress_nanos_ = 0;
  WorkerPool workers_;
};

}  // namespace buildml::server

#endif  // SERVER_LOOP_STEP_POOL_H_
