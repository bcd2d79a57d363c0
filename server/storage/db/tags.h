// Registry tags in the database, each as "host/name:tag".

#ifndef SERVER_STORAGE_DB_TAGS_H_
#define SERVER_STORAGE_DB_TAGS_H_

#include <string>

#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// The run that last claimed a tag. All zero if no run has.
struct TagRecord {
  RunId run{};
  bool is_protected = false;
  bool written = false;
};

absl::StatusOr<TagRecord> ReadTag(Database& database, const std::string& tag);
// Keeps runs older than `run` from moving the tag.
absl::Status ClaimTag(Database& database, const std::string& tag, RunId run, bool is_protected);
absl::Status MarkTagWritten(Database& database, const std::string& tag);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_TAGS_H_
