// Writing and reading many small blobs side by side.

#ifndef SERVER_STORAGE_BLOBS_BLOB_BATCHES_H_
#define SERVER_STORAGE_BLOBS_BLOB_BATCHES_H_

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "server/storage/blobs/blob_store.h"

namespace buildml::server {

// Each blob takes the path that a single one does, so it is as durable. The gain is that their
// syncs, or their requests to the bucket, overlap. Thread-safe.
class BlobBatches {
 public:
  using Cancelled = std::function<bool()>;

  explicit BlobBatches(BlobStore& store) : store_(store) {}

  // Stores the blobs, which are given by SHA-256. Errors are those of BlobStore::Write, and
  // kCancelled. kAborted comes only once all blobs that nobody else is sending have been stored.
  absl::Status Write(const std::map<std::string, absl::string_view>& blobs,
                     const Cancelled& cancelled);
  // Returns the bytes of those blobs that are stored, sound and of the size that is given.
  absl::StatusOr<std::map<std::string, std::string>> Read(
      const std::map<std::string, int64_t>& sizes, const Cancelled& cancelled);

 private:
  // The most threads of one batch, and of all together beyond their callers' own.
  static constexpr int kBatchThreads = 32;
  static constexpr int kSpareThreads = 96;

  absl::Status ForEach(size_t count, const Cancelled& cancelled,
                       const std::function<absl::Status(size_t)>& work);
  absl::Status WriteOne(const std::string& sha256, absl::string_view bytes);

  BlobStore& store_;
  std::atomic<int> spare_threads_ = kSpareThreads;
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_BLOBS_BLOB_BATCHES_H_
