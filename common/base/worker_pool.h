// Threads for work that blocks, shared out so that one remote or one caller cannot take them all.

#ifndef COMMON_BASE_WORKER_POOL_H_
#define COMMON_BASE_WORKER_POOL_H_

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <string>

#include "absl/time/time.h"

namespace buildml {

// Threads start when there is work for them, and end after a while without any. The work of one key
// begins in the order that it was posted, and keys take turns. Thread-safe.
class WorkerPool {
 public:
  using Work = std::function<void()>;

  struct Limits {
    size_t threads = 1;
    size_t threads_per_key = std::numeric_limits<size_t>::max();
    absl::Duration idle_time = absl::Seconds(5);
  };

  struct Usage {
    size_t threads = 0;
    size_t running = 0;
    size_t queued = 0;
  };

  explicit WorkerPool(const Limits& limits);
  ~WorkerPool();

  // Returns whether the work begins at once. If not, it waits for a thread, of the pool or of its
  // key's share.
  bool Post(const std::string& key, Work work);
  bool Post(Work work) { return Post("", std::move(work)); }

  // Drops the work that has not begun, and any that is posted later, and waits for the rest. The
  // pool's own threads must not call it. The destructor does.
  void Stop();

  Usage usage() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace buildml

#endif  // COMMON_BASE_WORKER_POOL_H_
