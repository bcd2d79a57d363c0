#include "server/loop/notifier.h"

#include <utility>

#include "common/base/clock.h"

namespace buildml::server {

Notifier::Listener::~Listener() {
  const absl::MutexLock lock(&notifier_.mutex_);
  for (const std::string& topic : topics_) {
    const auto entry = notifier_.listeners_.find(topic);
    entry->second.erase(this);
    if (entry->second.empty()) notifier_.listeners_.erase(entry);
  }
}

void Notifier::Listener::Listen(const std::string& topic) {
  if (!topics_.insert(topic).second) return;
  const absl::MutexLock lock(&notifier_.mutex_);
  notifier_.listeners_[topic].insert(this);
}

bool Notifier::Listener::Wait(absl::Duration timeout) {
  const absl::MutexLock lock(&notifier_.mutex_);
  const absl::Time deadline = SteadyNow() + timeout;
  while (!has_news_ && !notifier_.closed_ && SteadyNow() < deadline) {
    wake_.WaitWithTimeout(&notifier_.mutex_, deadline - SteadyNow());
  }
  return std::exchange(has_news_, false);
}

void Notifier::Notify(const std::string& topic) {
  const absl::MutexLock lock(&mutex_);
  if (forward_) forward_(topic);
  const auto entry = listeners_.find(topic);
  if (entry == listeners_.end()) return;
  for (Listener* const listener : entry->second) {
    listener->has_news_ = true;
    listener->wake_.Signal();
  }
}

void Notifier::ForwardTo(std::function<void(const std::string&)> forward) {
  const absl::MutexLock lock(&mutex_);
  forward_ = std::move(forward);
}

void Notifier::Close() {
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
  for (const auto& [topic, listeners] : listeners_) {
    for (Listener* const listener : listeners) listener->wake_.Signal();
  }
}

bool Notifier::closed() const {
  const absl::MutexLock lock(&mutex_);
  return closed_;
}

std::string RunTopic(int64_t run_id) { return "run " + std::to_string(run_id); }
std::string LogTopic(const std::string& attempt_id) { return "log " + attempt_id; }

}  // namespace buildml::server
