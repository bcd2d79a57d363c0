#include "server/loop/background_worker.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/base/log.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kPauseAfterError = absl::Seconds(5);
// Sleeps are bounded so that a step of the wall clock is soon noticed.
constexpr absl::Duration kLongestSleep = absl::Minutes(1);

}  // namespace

void BackgroundWorker::Start(std::string what, Work work) {
  thread_ = std::thread([this, what = std::move(what), work = std::move(work)] {
    Notifier::Listener listener(notifier_);
    for (const std::string& topic : topics_) listener.Listen(topic);
    while (!stopping()) {
      const absl::StatusOr<absl::Time> next = work();
      if (!next.ok() && !stopping()) LogWarning("cannot ", what, ": ", next.status().message());
      const absl::Duration wait = next.ok() ? *next - absl::Now() : kPauseAfterError;
      listener.Wait(std::clamp(wait, absl::Milliseconds(1), kLongestSleep));
    }
  });
}

void BackgroundWorker::Stop() {
  stopping_ = true;
  notifier_.Notify(topics_.front());
  if (thread_.joinable()) thread_.join();
}

}  // namespace buildml::server
