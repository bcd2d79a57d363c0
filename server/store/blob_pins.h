// Blobs that are kept apart from the executions that made them, such as published wheels.

#ifndef SERVER_STORE_BLOB_PINS_H_
#define SERVER_STORE_BLOB_PINS_H_

#include <string>

#include "server/store/database.h"

namespace buildml::server {

// Retention leaves a blob alone while any owner pins it. Until the pin is committed, the caller
// must have a BlobHold on the blob, or read another pin of it in the same transaction. Pinning
// twice is pinning once.
absl::Status PinBlob(Database& database, const std::string& owner, const std::string& sha256,
                     int64_t size);
// A blob that nothing keeps any more goes at the first pruning after it is a day old.
absl::Status UnpinBlob(Database& database, const std::string& owner, const std::string& sha256);

absl::StatusOr<Bytes> PinnedSize(Database& database);

}  // namespace buildml::server

#endif  // SERVER_STORE_BLOB_PINS_H_
