// last-ids.db: the highest ids that the server has given out, kept apart from the database so that
// an older one gives none of them again.

#ifndef SERVER_MAINTENANCE_LAST_IDS_FILE_H_
#define SERVER_MAINTENANCE_LAST_IDS_FILE_H_

#include "server/storage/blobs/settings.h"
#include "server/storage/db/last_ids.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// Brings the file up to date on request. Not thread-safe.
class LastIdsWriter {
 public:
  LastIdsWriter(const Path& data_dir, Readers& readers, Mirrors& mirrors);

  absl::Status WriteIfChanged();

 private:
  const Path file_;
  Readers& readers_;
  Mirrors& mirrors_;
  LastIds written_;
};

enum class DatabaseAge {
  // The database is older than the last one only if a file of last ids says so.
  kUnknown,
  // It is a standby's copy, which may lack runs that the files lack too.
  kBehind,
};

// Has an older database skip the ids that the folder's file or the bucket's knows, and some more
// for those that came after. A file that cannot be read is passed over with a warning.
absl::Status SkipUsedIds(Database& database, const Path& data_dir, const StorageSettings& storage,
                         DatabaseAge age);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_LAST_IDS_FILE_H_
