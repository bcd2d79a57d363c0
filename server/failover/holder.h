// The server that has the lease.

#ifndef SERVER_FAILOVER_HOLDER_H_
#define SERVER_FAILOVER_HOLDER_H_

#include <atomic>
#include <functional>
#include <memory>

#include "server/failover/database_sender.h"
#include "server/failover/report.h"

namespace buildml::server::failover {

// The lease is renewed for as long as this object lives, so it must outlive every part of the
// server. SyncDatabase and the const functions are thread-safe.
class Holder {
 public:
  Holder(Settings settings, std::unique_ptr<Folder> folder, std::unique_ptr<Lease> lease,
         bool may_lack_commits);
  ~Holder() { Stop(); }

  int64_t term() const { return term_; }
  // Whether the database came from the bucket's copy at this start, and was not handed over.
  bool may_lack_commits() const { return may_lack_commits_; }
  Report Describe() const;

  // Starts copying the database, which must have been migrated and be open.
  absl::Status Start();
  // Call it once the server serves. `has_copied_files` may block, and says whether the bucket has
  // the folder's other files. It is called until Stop at the latest.
  void OnServing(std::function<bool()> has_copied_files);
  // As DatabaseSender::Sync. Never call it in a transaction.
  absl::Status SyncDatabase(const std::function<bool()>& cancelled) {
    return sender_.Sync(cancelled);
  }

  // Sends the database's last commits, once the loop has stopped and the files have been sent with
  // the result `files`. Then it stops as Stop does.
  void Close(const absl::Status& files);
  // Ends all but the renewals.
  void Stop();
  // Lets a standby take over at once, if Close got everything to the bucket. Otherwise the lease is
  // left to run out, so that a restart can go on with this folder. Nothing of the server may run.
  void Release();

 private:
  // Each returns how long to wait before its next run.
  absl::Duration KeepUp();
  absl::Duration Tidy();
  absl::Status RaiseMark();
  absl::Status DeleteOldCopies();
  absl::Status FetchLogs();

  const Settings settings_;
  const s3::Bucket bucket_;
  const std::unique_ptr<Folder> folder_;
  const std::unique_ptr<Lease> lease_;
  const int64_t term_;
  const bool may_lack_commits_;
  const absl::Time start_;
  DatabaseSender sender_;
  bool is_handed_over_ = false;

  // Only `tidy_task_` uses these.
  std::function<bool()> has_copied_files_;
  std::vector<std::string> copies_kept_;
  FailureLogger tidy_failures_{"fetch the older logs, or delete old copies"};
  // Only `upkeep_task_` uses it.
  FailureLogger mark_failures_{"write to the data folder"};

  PeriodicTask upkeep_task_;
  PeriodicTask tidy_task_;
};

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_HOLDER_H_
