// The quotas that operators have set, and the bytes that each owner stores.

#ifndef SERVER_STORAGE_DB_QUOTAS_H_
#define SERVER_STORAGE_DB_QUOTAS_H_

#include <map>
#include <string>
#include <vector>

#include "server/scheduler/quotas.h"
#include "server/storage/db/results.h"

namespace buildml::server {

absl::StatusOr<OwnLimits> ReadQuotas(Database& database);
// Limits with no field set delete the owner's row.
absl::Status SaveQuota(Database& database, const OwnerId& owner, const v1::QuotaLimits& limits);

// Counts the files and logs of an execution that has ended against `owner` and, unless that is
// empty, `token`. They stop counting when the execution expires.
absl::Status ChargeStorage(Database& database, ExecutionId id, const OwnerId& owner,
                           const std::string& token);
// Whether executions from before storage was counted have yet to be charged.
absl::StatusOr<bool> HasUnchargedExecutions(Database& database);
// Charges the next `most` of those.
absl::Status ChargeOldExecutions(Database& database, int64_t most);

// The owners that store more than `least`.
absl::StatusOr<std::map<OwnerId, Bytes>> ReadStoredBytes(Database& database, Bytes least);
absl::StatusOr<Bytes> ReadStoredBytesOf(Database& database, const OwnerId& owner);

struct StorageCharge {
  Unused execution;
  Bytes size;
  // A run that has not ended uses the execution.
  bool is_live = false;
  // The run that started it has not ended.
  bool has_live_starter = false;
  // The run that last stored or used anything of the owner's uses it.
  bool is_latest = false;
};

// What an owner stores, least recently used first, starting past `after`.
absl::StatusOr<std::vector<StorageCharge>> ListStorageCharges(Database& database,
                                                              const OwnerId& owner,
                                                              const Unused& after, int64_t most);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_QUOTAS_H_
