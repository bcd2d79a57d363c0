// An entry's bytes on their way into the store.

#ifndef SERVER_COMPILE_UPLOAD_H_
#define SERVER_COMPILE_UPLOAD_H_

#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/base/digest.h"
#include "common/base/file.h"

namespace buildml::server::compile {

// Collects bytes in a file, which it removes when it is destroyed. Not thread-safe.
class Upload {
 public:
  struct Rules {
    // What the bytes must amount to, where that is known.
    std::optional<int64_t> size;
    std::string sha256;
    Bytes max_size;
    // The free space that must remain on the file's disk.
    Bytes disk_floor;
  };

  Upload(const Path& folder, Rules rules)
      : file_(folder / RandomHex(16)), rules_(std::move(rules)) {}
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  ~Upload() { RemoveTree(file_).IgnoreError(); }

  // Call Begin, then Append for each piece, then Finish, and stop at the first error. Bytes that
  // break `size` or `sha256` are kInvalidArgument, and too many bytes are kResourceExhausted.
  absl::Status Begin();
  absl::Status Append(absl::string_view bytes);
  // Returns the bytes' SHA-256.
  absl::StatusOr<std::string> Finish();

  const Path& file() const { return file_; }
  int64_t size() const { return size_; }

 private:
  absl::Status CheckSize(int64_t size) const;
  absl::Status CheckDisk() const;

  const Path file_;
  const Rules rules_;
  Fd fd_;
  Sha256 hash_;
  int64_t size_ = 0;
};

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_UPLOAD_H_
