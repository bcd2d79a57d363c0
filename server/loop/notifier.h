// Wakes the threads and the calls that wait for news of something.

#ifndef SERVER_LOOP_NOTIFIER_H_
#define SERVER_LOOP_NOTIFIER_H_

#include <functional>
#include <map>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/base/condition_variable.h"

namespace buildml::server {

// Wakes the listeners of a topic. A notification carries no data, so a slow listener holds nobody
// up. Thread-safe.
class Notifier {
 public:
  // One thread's subscription to topics. Call Listen before reading the state that a topic covers,
  // so that no change is missed.
  class Listener {
   public:
    explicit Listener(Notifier& notifier) : notifier_(notifier) {}
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener();

    void Listen(const std::string& topic);
    // Waits for a notification, the timeout or Close. Returns whether a topic has been notified
    // since the last call.
    bool Wait(absl::Duration timeout);

   private:
    friend class Notifier;
    Notifier& notifier_;
    std::set<std::string> topics_;
    ConditionVariable wake_;
    bool has_news_ = false;  // Guarded by the notifier's mutex.
  };

  void Notify(const std::string& topic);
  // Has `forward` told of every notification, until the next call. It must not block or notify.
  void ForwardTo(std::function<void(const std::string& topic)> forward);
  // Wakes every listener, for the server is stopping.
  void Close();
  bool closed() const;

 private:
  mutable absl::Mutex mutex_;
  std::map<std::string, std::set<Listener*>> listeners_ ABSL_GUARDED_BY(mutex_);
  std::function<void(const std::string&)> forward_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

std::string RunTopic(int64_t run_id);
std::string LogTopic(const std::string& attempt_id);

}  // namespace buildml::server

#endif  // SERVER_LOOP_NOTIFIER_H_
