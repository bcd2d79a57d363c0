#include "server/loop/background_worker.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/base/log.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kErrandRetry = absl::Seconds(5);
// So that a wall clock that jumps is soon noticed.
constexpr absl::Duration kLongestErrandSleep = absl::Minutes(1);

}  // namespace

void BackgroundWorker::Start(std::string what, Work work) {
  thread_ = std::thread([this, what = std::move(what), work = std::move(work)] {
    Notifier::Listener listener(notifier_);
    for (const std::string& topic : topics_) listener.Listen(topic);
    while (!stopping()) {
      const absl::StatusOr<absl::Time> next = work();
      if (!next.ok() && !stopping()) LogWarning("cannot ", what, ": ", next.status().message());
      const absl::Duration wait = next.ok() ? *next - absl::Now() : kErrandRetry;
      listener.Wait(std::clamp(wait, absl::Milliseconds(1), kLongestErrandSleep));
    }
  });
}

void BackgroundWorker::Stop() {
  stopping_ = true;
  notifier_.Notify(topics_.front());
  if (thread_.joinable()) thread_.join();
}

}  // namespace buildml::server
