// Slow work, kept off the threads that ask for it.

#ifndef AGENT_CONNECTION_PERIODIC_TASK_H_
#define AGENT_CONNECTION_PERIODIC_TASK_H_

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "absl/time/time.h"

namespace buildml::agent {

// Runs `work` on a thread of its own, when asked and whenever `interval` has passed since the last
// run. Requests that come during a run are served by one more run. Destruction waits for a run to
// end. Thread-safe.
class Chore {
 public:
  Chore(absl::Duration interval, std::function<void()> work);
  Chore(const Chore&) = delete;
  Chore& operator=(const Chore&) = delete;
  ~Chore();

  void Request();

 private:
  bool WaitForTurn();

  const absl::Duration interval_;
  const std::function<void()> work_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool requested_ = false;
  bool ending_ = false;
  std::thread thread_;
};

}  // namespace buildml::agent

#endif  // AGENT_CONNECTION_PERIODIC_TASK_H_
