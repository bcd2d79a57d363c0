// Artifacts on disk, named by their SHA-256.

#ifndef SERVER_ARTIFACTS_BLOB_STORE_H_
#define SERVER_ARTIFACTS_BLOB_STORE_H_

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/file.h"
#include "server/artifacts/blob_reader.h"

namespace buildml::server {

// Keeps retention away from a stored blob while it, or a copy of it, lives. To keep a blob for
// good, take a hold, commit PinBlob (server/store/blob_pins.h), and then let the hold go. It must
// not outlive its store.
struct BlobHold {
  std::string sha256;
  int64_t size = 0;
  std::shared_ptr<void> token;
};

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

  enum class Reading { kParts, kWhole };

  // These block, so they are not for the loop's thread. kNotFound: never stored, or removed.
  // kDataLoss: it was damaged and has been dropped. kUnavailable: the bucket is out of reach.
  absl::StatusOr<BlobHold> Hold(const std::string& sha256);
  absl::StatusOr<BlobHold> Put(absl::string_view bytes);
  // Parts cannot be checked by themselves, so kParts may first read the blob through.
  absl::StatusOr<BlobReader> Open(const std::string& sha256, Reading reading = Reading::kParts);
  // A signed URL, good for GET (not HEAD) for an hour, that saves as `file_name` if one is given.
  // Nothing if the blob is to be served by this server.
  absl::StatusOr<std::optional<std::string>> DownloadUrl(const std::string& sha256,
                                                         const std::string& file_name);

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
