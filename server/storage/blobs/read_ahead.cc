#include "server/storage/blobs/read_ahead.h"

#include <algorithm>

#include "common/base/status.h"

namespace buildml::server {
namespace {

constexpr Bytes kLeastReadAhead = KiB(256);
constexpr Bytes kMostReadAhead = MiB(8);

}  // namespace

absl::StatusOr<std::string> ReadAhead::operator()(int64_t offset, size_t length) {
  std::string bytes;
  while (bytes.size() < length) {
    if (offset < start_ || offset >= start_ + std::ssize(window_)) RETURN_IF_ERROR(Move(offset));
    if (window_.empty()) break;
    const absl::string_view piece =
        absl::string_view(window_).substr(offset - start_, length - bytes.size());
    bytes.append(piece.data(), piece.size());
    offset += std::ssize(piece);
  }
  return bytes;
}

absl::Status ReadAhead::Move(int64_t offset) {
  const bool in_order = offset == start_ + std::ssize(window_);
  const int64_t wanted = std::clamp<int64_t>(in_order ? 4 * std::ssize(window_) : 0,
                                             kLeastReadAhead.count(), kMostReadAhead.count());
  window_.clear();
  start_ = offset;
  ASSIGN_OR_RETURN(window_, bucket_->GetRange(key_, offset, std::min(wanted, size_ - offset)));
  return absl::OkStatus();
}

}  // namespace buildml::server
