// Where entries' bytes are kept: in a folder, or in a bucket.

#ifndef SERVER_COMPILE_BACKEND_H_
#define SERVER_COMPILE_BACKEND_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "server/storage/blobs/blob_reader.h"
#include "server/storage/s3/settings.h"

namespace buildml::server::compile {

// Thread-safe, and its calls block. Each `path` is an Entry::Path. Nothing is synced, since the
// path says what size and digest the bytes must have.
class Backend {
 public:
  using Visitor =
      std::function<absl::Status(const std::string& path, int64_t size, absl::Time last_use)>;

  virtual ~Backend() = default;

  // Stores the local `file`, which it may move.
  virtual absl::Status Put(const std::string& path, const Path& file) = 0;
  // If the bytes are gone, this or the next fetch is kNotFound.
  virtual absl::StatusOr<BlobReader::Fetch> Open(const std::string& path, int64_t size) = 0;
  // Has List give the present time as `last_use`, if the backend can do that cheaply.
  virtual void RecordUse(const std::string& path) = 0;
  // Also succeeds if the bytes are gone.
  virtual absl::Status Delete(const std::string& path) = 0;
  virtual absl::Status List(const Visitor& visit) = 0;
  // Removes what the Puts of entries that were written before `time` left unfinished.
  virtual absl::Status DropUnfinished(absl::Time time) = 0;
};

std::unique_ptr<Backend> MakeFolderBackend(Path folder);
// Keeps the entries under "compile/" in the bucket.
std::unique_ptr<Backend> MakeBucketBackend(const s3::Settings& settings);

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_BACKEND_H_
