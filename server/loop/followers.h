// Calls that wait for news, such as of a run or a log, without holding a thread.

#ifndef SERVER_LOOP_FOLLOWERS_H_
#define SERVER_LOOP_FOLLOWERS_H_

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/base/periodic_task.h"
#include "common/base/worker_pool.h"
#include "server/loop/notifier.h"

namespace buildml::server {

class Followers;

// One such call. It does its work in steps, on a pool, and waits between them. It must be owned by
// a shared_ptr, and must not outlive its Followers.
class Follower : public std::enable_shared_from_this<Follower> {
 public:
  // The followers of one `owner` share a few threads.
  Follower(Followers& all, std::string owner) : all_(all), owner_(std::move(owner)) {}
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;
  virtual ~Follower();

  // Has the first step taken. Call it once.
  void Start();
  // Has Step called soon. Any thread may call it.
  void Wake();

  // Only a step may call these two. Call Listen before reading the state that the Notifier's topic
  // covers, so that no change is missed.
  void Listen(const std::string& topic);
  // Counts the passing of `time` as news. Call it once at most.
  void ListenForTimeout(absl::Duration time);

 protected:
  // Whether there has been news since TakeNews was last called. News also wakes the follower.
  bool HasNews() const { return has_news_; }
  bool TakeNews() { return has_news_.exchange(false); }
  // Whether the server is stopping, which counts as news.
  bool IsClosing() const;

 private:
  friend class Followers;

  // It may read the disk, but must not wait for anything else. Steps never overlap.
  virtual void Step() = 0;

  void PostStep();

  Followers& all_;
  const std::string owner_;
  std::set<std::string> topics_;
  // The calls of Wake that no step has served yet.
  std::atomic<int> wakes_ = 0;
  std::atomic<bool> has_news_ = false;
};

// Passes the notifier's news to followers. The more followers a topic has, the less often they are
// woken, so a crowd costs a bounded share of the server however fast its topic changes.
// Thread-safe.
class Followers {
 public:
  explicit Followers(Notifier& notifier);
  ~Followers();

  // Wakes every follower, for the server is stopping.
  void Close();

 private:
  friend class Follower;

  struct Topic {
    absl::flat_hash_map<Follower*, std::weak_ptr<Follower>> followers;
    absl::Time not_before = absl::InfinitePast();
    // When its followers are to be woken. It is in `due_` unless this is infinite.
    absl::Time due = absl::InfiniteFuture();
  };

  void Notify(const std::string& topic, absl::Duration delay);
  // Returns how long it is until more are due.
  absl::Duration WakeDue();

  Notifier& notifier_;
  std::atomic<bool> closed_ = false;
  absl::Mutex mutex_;
  std::map<std::string, Topic> topics_ ABSL_GUARDED_BY(mutex_);
  std::set<std::pair<absl::Time, std::string>> due_ ABSL_GUARDED_BY(mutex_);
  WorkerPool pool_;
  PeriodicTask waker_;
};

}  // namespace buildml::server

#endif  // SERVER_LOOP_FOLLOWERS_H_
