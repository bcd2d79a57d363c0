#include "server/storage/blobs/blob_reader.h"

#include <algorithm>

#include "common/base/status.h"

namespace buildml::server {

absl::StatusOr<std::string> BlobReader::ReadAt(int64_t offset, size_t most) {
  if (offset < 0 || offset > size_) return absl::OutOfRangeError("the offset is outside the blob");
  const size_t length = std::min(most, static_cast<size_t>(size_ - offset));
  if (length == 0) return "";
  ASSIGN_OR_RETURN(std::string bytes, fetch_(offset, length));
  if (bytes.size() != length) return on_mismatch_();
  if (offset == hashed_) {
    hash_.Update(bytes);
    hashed_ += std::ssize(bytes);
    if (hashed_ == size_ && hash_.Finish() != sha256_) return on_mismatch_();
  }
  return bytes;
}

absl::Status BlobReader::Stream(int64_t offset, int64_t length, const ByteSink& sink) {
  constexpr Bytes kPiece = KiB(256);
  while (true) {
    ASSIGN_OR_RETURN(const std::string piece,
                     ReadAt(offset, std::clamp<int64_t>(length, 0, kPiece.count())));
    if (piece.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(sink(piece));
    offset += std::ssize(piece);
    length -= std::ssize(piece);
  }
}

}  // namespace buildml::server
