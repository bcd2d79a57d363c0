// The files that have been sent to outside destinations.

#ifndef SERVER_STORAGE_DB_SENT_FILES_H_
#define SERVER_STORAGE_DB_SENT_FILES_H_

#include <cstdint>
#include <optional>
#include <string>

#include "buildml/v1/indexes.pb.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// How far the sending of a file has come. The numbers are in the database, so must not change.
enum class SentState : uint8_t {
  // The file may or may not have arrived.
  kSending = 1,
  kSent = 2,
  // The file and the rest of its run have been sent.
  kWhole = 3,
};

struct SentFile {
  SentState state = SentState::kSending;
  v1::IndexFile file;
};

// `identity` is equal for all the spellings of a file name that an installer takes for one file.
absl::StatusOr<std::optional<SentFile>> FindSentFile(Database& database,
                                                     const std::string& destination,
                                                     const std::string& identity);
// Records a file's state, but never lowers it, so that the name of a file that was deleted and is
// being sent again stays bound to its bytes.
absl::Status SaveSentFile(Database& database, const std::string& destination,
                          const std::string& identity, const SentFile& sent);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_SENT_FILES_H_
