// A thread that calls a function whenever one of its Notifier topics is notified, or the time that
// the function asked for has come.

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
  // Does the work, and returns the time by which it must be called again. After an error, which is
  // logged, it is called again shortly.
  using Work = std::function<absl::StatusOr<absl::Time>()>;

  // The work is woken by notifications on `topics`, which must not be empty.
  BackgroundWorker(Notifier& notifier, std::vector<std::string> topics)
      : notifier_(notifier), topics_(std::move(topics)) {}
  ~BackgroundWorker() { Stop(); }

  // Starts the thread; call it only once. An error from `work` is logged as "cannot WHAT: …".
  void Start(std::string what, Work work);
  // Stops the thread, waiting for any call of the work to return. The work should give up once
  // `stopping` is true.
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
