// Artifacts on disk, named by their SHA-256.

#ifndef SERVER_ARTIFACTS_BLOB_STORE_H_
#define SERVER_ARTIFACTS_BLOB_STORE_H_

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/file.h"

namespace buildml::server {

// Thread-safe. A blob that an agent has sent or asked about is claimed: Remove leaves it alone
// until the result that names it has been stored, or for a day.
class BlobStore {
 public:
  // Gives the next bytes of an upload, or nothing at its end.
  using Source = std::function<std::optional<std::string>()>;

  struct Progress {
    bool stored = false;
    // Of the blob, or of what has been received of it.
    int64_t size = 0;
  };

  explicit BlobStore(Path root) : root_(std::move(root)) {}
  absl::Status Init() const;

  bool Has(const std::string& sha256, int64_t size) const;
  absl::StatusOr<Progress> Claim(const std::string& sha256);
  void Unclaim(const std::string& sha256);

  // The errors are those of BlobService.UploadBlob and DownloadBlob.
  absl::Status Write(const std::string& sha256, int64_t size, int64_t offset, const Source& next);
  absl::Status Read(const std::string& sha256, int64_t offset, const ByteSink& sink);

  // Deletes a blob that is neither claimed nor `is_kept`, and returns the bytes freed.
  absl::StatusOr<Bytes> Remove(const std::string& sha256,
                               const std::function<absl::StatusOr<bool>()>& is_kept);
  // Deletes uploads abandoned for a day, and lists the blobs that are older than that.
  std::vector<std::string> Sweep(absl::Time now);

 private:
  Path PathOf(const std::string& sha256) const;
  Path UploadPath(const std::string& sha256) const { return root_ / "uploads" / sha256; }
  absl::Status Receive(const std::string& sha256, int64_t size, int64_t offset, const Source& next);

  const Path root_;
  std::mutex mutex_;
  std::map<std::string, absl::Time> claims_;
  std::set<std::string> uploading_;
};

}  // namespace buildml::server

#endif  // SERVER_ARTIFACTS_BLOB_STORE_H_
