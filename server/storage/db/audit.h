// The audit log in the database.

#ifndef SERVER_STORAGE_DB_AUDIT_H_
#define SERVER_STORAGE_DB_AUDIT_H_

#include <vector>

#include "absl/time/time.h"
#include "buildml/v1/tokens.pb.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Stores the entry with no outcome, and returns its id.
absl::StatusOr<int64_t> InsertAuditEntry(Database& database, const v1::AuditEntry& entry,
                                         absl::Time now);
absl::Status SetAuditOutcome(Database& database, int64_t id, absl::StatusCode outcome);
// Newest first, starting below the id `before`.
absl::StatusOr<std::vector<v1::AuditEntry>> ListAuditEntries(
    Database& database, const v1::ListAuditEntriesRequest& filter, int64_t before, int64_t most);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_AUDIT_H_
