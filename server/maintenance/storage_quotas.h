// Keeps what each owner stores within its quota.

#ifndef SERVER_MAINTENANCE_STORAGE_QUOTAS_H_
#define SERVER_MAINTENANCE_STORAGE_QUOTAS_H_

#include <map>

#include "common/base/periodic_task.h"
#include "server/maintenance/retention.h"
#include "server/scheduler/quotas.h"

namespace buildml::server {

// Expires the least recently used executions of an owner that is over its quota. It spares those of
// unfinished runs, and those of the owner's latest run, whose outputs may be yet to be fetched. If
// the unfinished runs alone store too much, it tells the scheduler, which then starts no more.
class StorageQuotas {
 public:
  StorageQuotas(Readers& readers, Loop& loop, Retention& retention)
      : readers_(readers), loop_(loop), retention_(retention) {}

  void Start();

 private:
  struct Trimmed {
    // There is more to expire than one pass does.
    bool has_more = false;
    // What unfinished runs have made. It is complete only if all else that may go has gone.
    Bytes live;
  };

  // Does one pass, and returns the time until the next.
  absl::StatusOr<absl::Duration> Enforce();
  absl::StatusOr<Trimmed> Trim(const OwnerId& owner, Bytes limit);

  Readers& readers_;
  Loop& loop_;
  Retention& retention_;
  // Only `task_` uses these. Whether the scheduler has been told of any overfull owner.
  bool told_overfull_ = false;
  absl::Status last_error_;
  PeriodicTask task_;
};

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_STORAGE_QUOTAS_H_
