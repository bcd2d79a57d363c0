// Reading one stored artifact, wherever it lies.

#ifndef SERVER_STORAGE_BLOBS_BLOB_READER_H_
#define SERVER_STORAGE_BLOBS_BLOB_READER_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/digest.h"
#include "common/base/file.h"

namespace buildml::server {

// Reads one blob. Not thread-safe, and must not outlive the store that opened it. Reads that run in
// order from the first byte to the last are hashed, and the last of them is kDataLoss if the blob
// is damaged, so nobody is handed the whole of a wrong file. kUnavailable: the bucket is out of
// reach.
class BlobReader {
 public:
  // Gives exactly `length` bytes, which lie within the blob.
  using Fetch = std::function<absl::StatusOr<std::string>(int64_t offset, size_t length)>;

  // `on_mismatch` is called when a read is short or the bytes have another digest, and returns the
  // error to report.
  BlobReader(std::string sha256, int64_t size, Fetch fetch,
             std::function<absl::Status()> on_mismatch)
      : sha256_(std::move(sha256)),
        size_(size),
        fetch_(std::move(fetch)),
        on_mismatch_(std::move(on_mismatch)) {}

  int64_t size() const { return size_; }
  // Up to `most` bytes; fewer only at the end. kOutOfRange: `offset` is past the end.
  absl::StatusOr<std::string> ReadAt(int64_t offset, size_t most);
  // Feeds `sink` up to `length` bytes, a bounded piece at a time.
  absl::Status Stream(int64_t offset, int64_t length, const ByteSink& sink);

 private:
  std::string sha256_;
  int64_t size_;
  Fetch fetch_;
  std::function<absl::Status()> on_mismatch_;
  // The hash of the blob's first `hashed_` bytes.
  Sha256 hash_;
  int64_t hashed_ = 0;
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_BLOBS_BLOB_READER_H_
