// Threads that run server-side steps.

#ifndef SERVER_LOOP_STEP_POOL_H_
#define SERVER_LOOP_STEP_POOL_H_

#include <memory>

#include "server/loop/loop.h"
#include "server/loop/server_step.h"

namespace boost::asio {
class thread_pool;
}  // namespace boost::asio

namespace buildml::server {

// Thread-safe. Destruction drops the steps that have not begun, and waits for the others.
class StepPool {
 public:
  StepPool(Loop& loop, size_t threads);
  ~StepPool();

  void Start(std::shared_ptr<ServerStep> step, CancelFlag cancelled);

 private:
  Loop& loop_;
  std::unique_ptr<boost::asio::thread_pool> threads_;
};

}  // namespace buildml::server

#endif  // SERVER_LOOP_STEP_POOL_H_
