// Threads that run server-side steps.

#ifndef SERVER_LOOP_STEP_POOL_H_
#define SERVER_LOOP_STEP_POOL_H_

#include <memory>
#include <string>

#include "common/base/worker_pool.h"
#include "server/loop/loop.h"
#include "server/loop/server_step.h"

namespace buildml::server {

// Thread-safe. Destruction drops the steps that have not begun, and waits for the others.
class StepPool {
 public:
  StepPool(Loop& loop, const WorkerPool::Limits& limits) : loop_(loop), workers_(limits) {}

  // The steps of one `key` have a share of the threads. Returns whether the step begins at once.
  bool Start(const std::string& key, std::shared_ptr<ServerStep> step, CancelFlag cancelled);

  WorkerPool::Usage usage() const { return workers_.usage(); }

 private:
  Loop& loop_;
  WorkerPool workers_;
};

}  // namespace buildml::server

#endif  // SERVER_LOOP_STEP_POOL_H_
