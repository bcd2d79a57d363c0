// Blobs that are kept apart from the executions that made them, such as published wheels.

#ifndef SERVER_STORAGE_DB_BLOB_PINS_H_
#define SERVER_STORAGE_DB_BLOB_PINS_H_

#include <map>
#include <string>

#include "server/storage/db/readers.h"

namespace buildml::server {

// The next two are the owners of pins on "set aside" blobs, which a lost or newer database may
// name. Such blobs stay until an admin drops them.

// Pins a blob that the database does not name. An SQL trigger, which repeats this text, drops the
// pin once a build names the blob.
inline constexpr char kSetAsideUnknown[] = "set aside: unknown";
// Pins a build's output that was published after the database was copied, or may have been.
inline constexpr char kSetAsidePublished[] = "set aside: published";

// Retention leaves a blob alone while any owner pins it. Until the pin is committed, the caller
// must have a BlobLease on the blob, or read another pin of it in the same transaction. Pinning
// twice is pinning once.
absl::Status PinBlob(Database& database, const std::string& owner, const std::string& sha256,
                     int64_t size);
// Removes one owner's pin. A blob that nothing else keeps is deleted by the next pruning.
absl::Status UnpinBlob(Database& database, const std::string& owner, const std::string& sha256);

absl::StatusOr<Bytes> PinnedSize(Database& database);
// The sizes of the blobs that are set aside, by digest.
absl::StatusOr<std::map<std::string, int64_t>> ListSetAside(Database& database);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_BLOB_PINS_H_
