#include "server/loop/followers.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/clock.h"

namespace buildml::server {
namespace {

// Every follower listens to this topic.
constexpr char kClosingTopic[] = "closing";
// A topic rests this long for each follower that it has woken: a second for 2,000.
constexpr absl::Duration kRestPerFollower = absl::Microseconds(500);

}  // namespace

Follower::~Follower() {
  const absl::MutexLock lock(&all_.mutex_);
  for (const std::string& name : topics_) {
    const auto topic = all_.topics_.find(name);
    topic->second.followers.erase(this);
    if (!topic->second.followers.empty()) continue;
    all_.due_.erase({topic->second.due, name});
    all_.topics_.erase(topic);
  }
}

void Follower::Start() {
  Listen(kClosingTopic);
  Wake();
}

void Follower::Wake() {
  if (wakes_++ == 0) PostStep();
}

void Follower::PostStep() {
  all_.pool_.Post(owner_, [self = shared_from_this()] {
    const int served = self->wakes_;
    self->Step();
    if (self->wakes_.fetch_sub(served) > served) self->PostStep();
  });
}

void Follower::Listen(const std::string& topic) {
  if (!topics_.insert(topic).second) return;
  const absl::MutexLock lock(&all_.mutex_);
  all_.topics_[topic].followers[this] = weak_from_this();
}

void Follower::ListenForTimeout(absl::Duration time) {
  const std::string own_topic = absl::StrCat("timeout ", absl::Hex(this));
  Listen(own_topic);
  all_.Notify(own_topic, time);
}

bool Follower::IsClosing() const { return all_.closed_; }

Followers::Followers(Notifier& notifier)
    : notifier_(notifier), pool_({.threads = 8, .threads_per_key = 2}) {
  waker_.Start(absl::InfiniteDuration(), [this] { return WakeDue(); });
  notifier_.ForwardTo([this](const std::string& topic) { Notify(topic, absl::ZeroDuration()); });
}

Followers::~Followers() {
  notifier_.ForwardTo(nullptr);
  waker_.Stop();
  pool_.Stop();
}

void Followers::Close() {
  closed_ = true;
  Notify(kClosingTopic, absl::ZeroDuration());
}

void Followers::Notify(const std::string& topic, absl::Duration delay) {
  const absl::MutexLock lock(&mutex_);
  const auto found = topics_.find(topic);
  if (found == topics_.end() || found->second.due != absl::InfiniteFuture()) return;
  found->second.due = std::max(SteadyNow() + delay, found->second.not_before);
  const auto added = due_.emplace(found->second.due, topic).first;
  if (added == due_.begin()) waker_.Request();
}

absl::Duration Followers::WakeDue() {
  std::vector<std::weak_ptr<Follower>> woken;
  {
    const absl::MutexLock lock(&mutex_);
    if (due_.empty()) return absl::InfiniteDuration();
    const absl::Time now = SteadyNow();
    if (due_.begin()->first > now) return due_.begin()->first - now;
    Topic& topic = topics_.at(due_.begin()->second);
    due_.erase(due_.begin());
    topic.due = absl::InfiniteFuture();
    topic.not_before = now + kRestPerFollower * std::ssize(topic.followers);
    woken.reserve(topic.followers.size());
    for (const auto& [address, follower] : topic.followers) woken.push_back(follower);
  }
  for (const std::weak_ptr<Follower>& weak : woken) {
    if (const std::shared_ptr<Follower> follower = weak.lock()) {
      follower->has_news_ = true;
      follower->Wake();
    }
  }
  return absl::ZeroDuration();
}

}  // namespace buildml::server
