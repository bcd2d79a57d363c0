// One lock per name.

#ifndef AGENT_WORKSPACE_KEYED_LOCK_H_
#define AGENT_WORKSPACE_KEYED_LOCK_H_

#include <condition_variable>
#include <mutex>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "agent/state/interrupt.h"

namespace buildml::agent {

// Thread-safe.
class KeyedLock {
 public:
  // Calls `work` while no other call with this key does. The wait for that can be cancelled.
  absl::Status With(const std::string& key, const Cancelled& cancelled,
                    const std::function<absl::Status()>& work);

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  std::set<std::string> held_;
};

}  // namespace buildml::agent

#endif  // AGENT_WORKSPACE_KEYED_LOCK_H_
