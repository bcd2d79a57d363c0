#include "server/runs/commands/run_feeds.h"

#include <algorithm>

#include "common/base/clock.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

constexpr size_t kMostCachedJobBytes = size_t{16} << 20;
// The memory that a parsed job takes beyond its encoded size, roughly.
constexpr size_t kCachedJobOverhead = 1024;
// Retention changes a job without the scheduler's knowing, so no job is kept for long.
constexpr absl::Duration kCachedJobLifetime = absl::Seconds(10);

}  // namespace

int64_t RunFeeds::Feed::VersionOf(int index) const {
  return index < std::ssize(job_versions) ? job_versions[index] : 0;
}

RunFeeds::Subscription::Subscription(RunFeeds& feeds, RunId run) : feeds_(feeds), run_(run) {
  const absl::MutexLock lock(&feeds_.mutex_);
  feed_ = &feeds_.feeds_[run];
  if (feed_->subscribers++ == 0) feed_->first_version = ++feeds_.last_version_;
}

RunFeeds::Subscription::~Subscription() {
  Cache dropped;
  const absl::MutexLock lock(&feeds_.mutex_);
  if (--feed_->subscribers > 0) return;
  feeds_.feeds_.erase(run_);
  auto entry = feeds_.cached_.lower_bound({run_, 0});
  while (entry != feeds_.cached_.end() && entry->first.first == run_) {
    feeds_.Uncache((entry++)->second, dropped);
  }
}

absl::StatusOr<RunFeeds::Snapshot> RunFeeds::Subscription::Latest() {
  if (const absl::MutexLock lock(&feeds_.mutex_); feed_->is_loaded) return feed_->latest;
  const absl::MutexLock reading(&feed_->reading);
  if (const absl::MutexLock lock(&feeds_.mutex_); feed_->is_loaded) return feed_->latest;
  ASSIGN_OR_RETURN(records::RunRecord record, feeds_.readers_.Get(ReadRun, run_));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, feeds_.readers_.Get(ReadJobNames, run_));
  const absl::MutexLock lock(&feeds_.mutex_);
  if (record.revision() > feed_->revision) {
    feed_->revision = record.revision();
    feed_->latest.run = std::make_shared<v1::Run>(std::move(*record.mutable_run()));
  }
  feed_->latest.jobs = std::max(feed_->latest.jobs, static_cast<int>(names.size()));
  // The run may be from a commit that the feed has yet to hear of, and so newer than a cached job.
  feed_->latest.version = feed_->first_version = ++feeds_.last_version_;
  feed_->is_loaded = true;
  return feed_->latest;
}

int RunFeeds::Subscription::NextChanged(int start, int end, int64_t version) const {
  if (version < 0) return std::min(start, end);
  const absl::MutexLock lock(&feeds_.mutex_);
  const std::vector<int64_t>& versions = feed_->job_versions;
  const int known = std::min(end, static_cast<int>(versions.size()));
  for (int index = start; index < known; ++index) {
    if (versions[index] > version) return index;
  }
  return end;
}

absl::StatusOr<std::shared_ptr<const v1::Job>> RunFeeds::Subscription::Job(int index, bool reread) {
  CachedJob entry = {.key = {run_, index}};
  const auto find = [&] {
    const absl::MutexLock lock(&feeds_.mutex_);
    entry.version = std::max(feed_->first_version, feed_->VersionOf(index));
    entry.read_time = SteadyNow();
    const auto found = feeds_.cached_.find(entry.key);
    if (reread || found == feeds_.cached_.end()) return false;
    const CachedJob& cached = *found->second;
    entry.job = cached.job;
    return cached.version == entry.version &&
           entry.read_time - cached.read_time < kCachedJobLifetime;
  };
  if (find()) return entry.job;
  const absl::MutexLock reading(&feed_->reading);
  if (find()) return entry.job;

  ASSIGN_OR_RETURN(records::JobRecord record, feeds_.readers_.Get(ReadJob, JobRef{run_, index}));
  entry.job = std::make_shared<v1::Job>(std::move(*record.mutable_job()));
  entry.bytes = entry.job->ByteSizeLong() + kCachedJobOverhead;
  Cache dropped;
  const absl::MutexLock lock(&feeds_.mutex_);
  if (const auto older = feeds_.cached_.find(entry.key); older != feeds_.cached_.end()) {
    feeds_.Uncache(older->second, dropped);
  }
  if (feed_->subscribers > 1) {
    feeds_.cached_[entry.key] = feeds_.cache_.insert(feeds_.cache_.end(), entry);
    feeds_.cached_bytes_ += entry.bytes;
  }
  feeds_.TrimCache(dropped);
  return entry.job;
}

void RunFeeds::OnCommitted(const Changes& changes) {
  const absl::MutexLock lock(&mutex_);
  if (feeds_.empty()) return;
  const int64_t version = ++last_version_;
  for (const records::RunRecord& record : changes.runs) {
    const auto found = feeds_.find(RunId{record.run().id()});
    if (found == feeds_.end()) continue;
    Feed& feed = found->second;
    feed.latest.version = version;
    if (record.revision() <= feed.revision) continue;
    feed.revision = record.revision();
    feed.latest.run = std::make_shared<v1::Run>(record.run());
  }
  for (const ChangedJob& change : changes.jobs) {
    const auto found = feeds_.find(change.run);
    if (found == feeds_.end()) continue;
    Feed& feed = found->second;
    const int index = change.record.job().index();
    if (index >= std::ssize(feed.job_versions)) feed.job_versions.resize(index + 1);
    feed.job_versions[index] = version;
    feed.latest.jobs = std::max(feed.latest.jobs, index + 1);
  }
}

void RunFeeds::Uncache(Cache::iterator entry, Cache& dropped) {
  cached_bytes_ -= entry->bytes;
  cached_.erase(entry->key);
  dropped.splice(dropped.end(), cache_, entry);
}

void RunFeeds::TrimCache(Cache& dropped) {
  const absl::Time oldest = SteadyNow() - kCachedJobLifetime;
  while (!cache_.empty() &&
         (cached_bytes_ > kMostCachedJobBytes || cache_.front().read_time < oldest)) {
    Uncache(cache_.begin(), dropped);
  }
}

}  // namespace buildml::server
