// A thread that does a piece of work whenever there is news for it, or its time has come.

#ifndef SERVER_LOOP_BACKGROUND_WORKER_H_
#define SERVER_LOOP_BACKGROUND_WORKER_H_

#include <atomic>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "server/loop/notifier.h"

namespace buildml::server {

// The worker runs until it is destroyed or the notifier closes. Thread-safe.
class BackgroundWorker {
 public:
  // Gives the time by which it must be called again. An error is logged, and tried again shortly.
  using Work = std::function<absl::StatusOr<absl::Time>()>;

  // `topics` is not empty.
  BackgroundWorker(Notifier& notifier, std::vector<std::string> topics)
      : notifier_(notifier), topics_(std::move(topics)) {}
  ~BackgroundWorker() { Stop(); }

  // Call it once. An error is logged as "cannot WHAT: …".
  void Start(std::string what, Work work);
  // Waits for the work, which should give up once `stopping` is true.
  void Stop();
  bool stopping() const { return stopping_ || notifier_.closed(); }

 private:
  Notifier& notifier_;
  const std::vector<std::string> topics_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace buildml::server

#endif  // SERVER_LOOP_BACKGROUND_WORKER_H_
