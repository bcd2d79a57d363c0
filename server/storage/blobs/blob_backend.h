// The interface to where blobs are stored: the disk, or a bucket.

#ifndef SERVER_STORAGE_BLOBS_BLOB_BACKEND_H_
#define SERVER_STORAGE_BLOBS_BLOB_BACKEND_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/storage/blobs/blob_reader.h"

namespace buildml::server {

// A place where blobs are kept. Thread-safe, but the caller must not change one blob from two
// threads at once, and must check that digests are well formed. BlobStore does the verifying; a
// backend only remembers that a blob was verified, in a mark that any change to the blob breaks.
class BlobBackend {
 public:
  struct Entry {
    int64_t size = 0;
    // When the blob was marked as verified; the infinite past if it has no mark.
    absl::Time verified = absl::InfinitePast();
    // The version of the blob's content that a verified mark is tied to.
    std::string version;
  };
  using Visitor = std::function<absl::Status(const std::string& sha256, absl::Time written)>;

  virtual ~BlobBackend() = default;

  // kNotFound if this backend lacks the blob.
  virtual absl::StatusOr<Entry> Stat(const std::string& sha256) = 0;
  // Reads the whole blob and returns its digest. An error does not mean that the blob is damaged.
  virtual absl::StatusOr<std::string> Hash(const std::string& sha256) = 0;
  virtual absl::Status MarkVerified(const std::string& sha256, const Entry& entry) = 0;
  virtual absl::StatusOr<BlobReader::Fetch> Open(const std::string& sha256, const Entry& entry) = 0;
  virtual absl::Status Delete(const std::string& sha256) = 0;
  virtual absl::Status List(const Visitor& visit) = 0;
};

// A blob's path under the root of any backend.
inline std::string BlobPath(const std::string& sha256) {
  return "sha256/" + sha256.substr(0, 2) + "/" + sha256;
}

}  // namespace buildml::server

#endif  // SERVER_STORAGE_BLOBS_BLOB_BACKEND_H_
