// A thread that repeats one piece of work, on a timer and on request.

#ifndef COMMON_BASE_PERIODIC_TASK_H_
#define COMMON_BASE_PERIODIC_TASK_H_

#include <functional>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/condition_variable.h"

namespace buildml {

// Runs a function repeatedly on its own thread. Thread-safe. Destruction stops the thread.
class PeriodicTask {
 public:
  // One run of the task. It returns how long to wait before the next, unless Request comes sooner.
  using Work = std::function<absl::Duration()>;

  PeriodicTask() = default;
  PeriodicTask(const PeriodicTask&) = delete;
  PeriodicTask& operator=(const PeriodicTask&) = delete;
  ~PeriodicTask() { Stop(); }

  // Starts the thread, whose first run comes after `delay`. Call it once.
  void Start(absl::Duration delay, Work work);
  // Asks for a run now. All the requests that come during a run are served by one more.
  void Request();
  // Stops the thread, after waiting for any run under way. Long work should give up once `stopping`
  // is true.
  void Stop();
  bool stopping() const;

 private:
  // Waits for `delay` or a request. False once the task is stopping.
  bool WaitForRun(absl::Duration delay);

  mutable absl::Mutex mutex_;
  bool requested_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  ConditionVariable changed_;
  std::thread thread_;
};

}  // namespace buildml

#endif  // COMMON_BASE_PERIODIC_TASK_H_
