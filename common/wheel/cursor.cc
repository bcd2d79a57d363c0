#include "common/wheel/cursor.h"

#include <algorithm>
#include <limits>

#include "common/base/status.h"

namespace buildml::wheel {

uint64_t LoadLittle(absl::string_view bytes, size_t offset, size_t width) {
  BUILDML_CHECK(Fits(offset, width, bytes.size()));
  uint64_t value = 0;
  for (size_t i = width; i > 0; --i)
    value = value << 8 | static_cast<uint8_t>(bytes[offset + i - 1]);
  return value;
}

uint64_t LoadBig(absl::string_view bytes, size_t offset, size_t width) {
  BUILDML_CHECK(Fits(offset, width, bytes.size()));
  uint64_t value = 0;
  for (size_t i = 0; i < width; ++i) value = value << 8 | static_cast<uint8_t>(bytes[offset + i]);
  return value;
}

absl::string_view Cursor::Pull() {
  if (ended_) return {};
  const absl::StatusOr<absl::string_view> piece = next_();
  status_ = piece.status();
  ended_ = !piece.ok() || piece->empty();
  return ended_ ? absl::string_view() : *piece;
}

absl::string_view Cursor::Peek(size_t count) {
  if (ahead_.empty()) ahead_ = Pull();
  if (ahead_.size() >= count || ended_) return ahead_;
  std::string joined(ahead_);
  while (joined.size() < count && !ended_) {
    const absl::string_view piece = Pull();
    joined.append(piece.begin(), piece.end());
  }
  joined_ = std::move(joined);
  ahead_ = joined_;
  return ahead_;
}

void Cursor::Skip(uint64_t count) {
  while (count > 0 && !Peek(1).empty()) {
    const size_t step = std::min<uint64_t>(count, ahead_.size());
    ahead_.remove_prefix(step);
    offset_ += step;
    count -= step;
  }
}

absl::Status Cursor::Finish() {
  Skip(std::numeric_limits<uint64_t>::max());
  return status_;
}

}  // namespace buildml::wheel
