// Going through the artifacts that the database names.

#ifndef SERVER_STORAGE_DB_KEPT_BLOBS_H_
#define SERVER_STORAGE_DB_KEPT_BLOBS_H_

#include <functional>
#include <string>

#include "server/storage/db/readers.h"

namespace buildml::server {

struct KeptBlob {
  std::string sha256;
  int64_t size = 0;
};

// Calls `visit` for each blob that an execution or a pin keeps. It reads a page at a time, so that
// no transaction is open while `visit` runs.
absl::Status ForEachKeptBlob(Readers& readers,
                             const std::function<absl::Status(const KeptBlob&)>& visit);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_KEPT_BLOBS_H_
