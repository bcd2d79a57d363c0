// The changes of the runs that are being followed, shared by all of their followers.

#ifndef SERVER_RUNS_COMMANDS_RUN_FEEDS_H_
#define SERVER_RUNS_COMMANDS_RUN_FEEDS_H_

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "buildml/v1/runs.pb.h"
#include "server/scheduler/changes.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Learns what changed from the loop, and reads a changed job from the database once for all who
// follow its run. Thread-safe.
class RunFeeds {
  struct Feed;

 public:
  // A run at one moment.
  struct Snapshot {
    // Rises with each change. It has no meaning outside this object.
    int64_t version = 0;
    std::shared_ptr<const v1::Run> run;
    int jobs = 0;
  };

  // One follower's use of a run's feed. Listen to the run's topic before each first read.
  class Subscription {
   public:
    Subscription(RunFeeds& feeds, RunId run);
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;
    ~Subscription();

    // kNotFound: there is no such run.
    absl::StatusOr<Snapshot> Latest();
    // The first index from `start` of a job that changed after `version`, or else `end`. Every job
    // has changed after a negative version.
    int NextChanged(int start, int end, int64_t version) const;
    // The job, as new as any change that the feed has had. With `reread`, as new as the database,
    // which is ahead of the feed for a moment after each commit.
    absl::StatusOr<std::shared_ptr<const v1::Job>> Job(int index, bool reread = false);

   private:
    RunFeeds& feeds_;
    const RunId run_;
    Feed* feed_ = nullptr;
  };

  explicit RunFeeds(Readers& readers) : readers_(readers) {}

  // Call it on the loop's thread, before notifying the runs' topics.
  void OnCommitted(const Changes& changes);

 private:
  struct Feed {
    int64_t VersionOf(int index) const;

    int subscribers = 0;
    Snapshot latest;
    // The revision of `latest.run`.
    int64_t revision = -1;
    bool is_loaded = false;
    // No job that was read before this version may be used.
    int64_t first_version = 0;
    // The version of each job's last change, as far as the last job that has changed.
    std::vector<int64_t> job_versions;
    // Held during a read of the database, so that the others wait for its result. The other members
    // are guarded by `mutex_`.
    absl::Mutex reading;
  };

  struct CachedJob {
    std::pair<RunId, int> key;
    int64_t version = 0;
    absl::Time read_time;
    size_t bytes = 0;
    std::shared_ptr<const v1::Job> job;
  };
  using Cache = std::list<CachedJob>;

  // These move entries to `dropped`, for the caller to free once it has released the lock.
  void Uncache(Cache::iterator entry, Cache& dropped) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void TrimCache(Cache& dropped) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Readers& readers_;
  mutable absl::Mutex mutex_;
  int64_t last_version_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<RunId, Feed> feeds_ ABSL_GUARDED_BY(mutex_);
  // The jobs that were read lately, oldest first.
  Cache cache_ ABSL_GUARDED_BY(mutex_);
  std::map<std::pair<RunId, int>, Cache::iterator> cached_ ABSL_GUARDED_BY(mutex_);
  size_t cached_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace buildml::server

#endif  // SERVER_RUNS_COMMANDS_RUN_FEEDS_H_
