// Small blobs that travel together, so that each does not cost its own round trips.

#ifndef COMMON_API_BLOB_BATCH_H_
#define COMMON_API_BLOB_BATCH_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "buildml/v1/work.pb.h"
#include "common/base/file.h"

namespace buildml {

// The limits of one call of UploadBlobs or DownloadBlobs.
inline constexpr size_t kMaxBatchBlobs = 256;
inline constexpr Bytes kMaxBatchBytes = MiB(4);
// Fewer small files than this go one by one, and so straight to a bucket if there is one.
inline constexpr size_t kFewestBatchedFiles = 8;

// Blobs' bytes, and their sizes, by SHA-256.
using BlobBytes = std::map<std::string, std::string>;
using BlobSizes = std::map<std::string, int64_t>;

inline bool IsSmallFile(const v1::File& file) {
  return file.size() >= 0 && Bytes(file.size()) <= MiB(1);
}

// Fetches the small files of a list in batches, as they come to be needed. Not thread-safe.
class BatchedDownloads {
 public:
  // Returns those of the blobs that it can get.
  using Fetch = std::function<absl::StatusOr<BlobBytes>(const BlobSizes&)>;
  using Filter = std::function<bool(const v1::File&)>;

  // `files` must outlive it. Those that `is_held` are not fetched ahead of need.
  BatchedDownloads(std::vector<const v1::File*> files, Fetch fetch, Filter is_held = {});

  // The verified bytes of the file at `index`, until the next call. Null if it is to be downloaded
  // by itself, which also says what is wrong with it. Ask by rising index.
  const std::string* Find(size_t index);

 private:
  void FetchFrom(size_t first);

  const std::vector<const v1::File*> files_;
  const Fetch fetch_;
  const Filter is_held_;
  // The last batch, and the index after its last file.
  BlobBytes batch_;
  size_t end_ = 0;
};

// The hidden file beside `destination` in which the bytes of `file` gather.
Path PartialPath(const v1::File& file, const Path& destination);
// Writes the `bytes` of `file` to `destination`, which appears only whole and with its mode.
absl::Status WriteBlob(const v1::File& file, const std::string& bytes, const Path& destination);

}  // namespace buildml

#endif  // COMMON_API_BLOB_BATCH_H_
