// Reading an object of a bucket a piece at a time.

#ifndef SERVER_STORAGE_BLOBS_READ_AHEAD_H_
#define SERVER_STORAGE_BLOBS_READ_AHEAD_H_

#include <string>

#include "server/storage/s3/bucket.h"

namespace buildml::server {

// A BlobReader::Fetch that serves reads from ranged requests, which grow while the reads run in
// order.
class ReadAhead {
 public:
  ReadAhead(const s3::Bucket& bucket, std::string key, int64_t size)
      : bucket_(&bucket), key_(std::move(key)), size_(size) {}

  absl::StatusOr<std::string> operator()(int64_t offset, size_t length);

 private:
  absl::Status Move(int64_t offset);

  const s3::Bucket* bucket_;
  std::string key_;
  int64_t size_;
  int64_t start_ = 0;
  std::string window_;
};

}  // namespace buildml::server

#endif  // SERVER_STORAGE_BLOBS_READ_AHEAD_H_
