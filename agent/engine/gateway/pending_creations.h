// Counting the requests that the engine is still making something for.

#ifndef AGENT_ENGINE_GATEWAY_PENDING_CREATIONS_H_
#define AGENT_ENGINE_GATEWAY_PENDING_CREATIONS_H_

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/condition_variable.h"

namespace buildml::agent {

// Lets a gateway outlast the creations that it has passed on, so that no container appears after
// the job's containers were removed. Thread-safe.
class PendingCreations {
 public:
  // Counts a creation until End. False, with nothing counted, after Close.
  bool Begin();
  void End();

  void Close();
  // False if a creation is still pending after `timeout`.
  bool WaitForNone(absl::Duration timeout);

 private:
  absl::Mutex mutex_;
  ConditionVariable ended_;
  int count_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_GATEWAY_PENDING_CREATIONS_H_
