// Reading binary data that arrives in pieces.

#ifndef COMMON_WHEEL_CURSOR_H_
#define COMMON_WHEEL_CURSOR_H_

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::wheel {

// The unsigned number of `width` bytes at `offset`, which must all be in `bytes`.
uint64_t LoadLittle(absl::string_view bytes, size_t offset, size_t width);
uint64_t LoadBig(absl::string_view bytes, size_t offset, size_t width);

// Whether `count` bytes at `offset` lie within `size` bytes. No sum can overflow.
inline bool Fits(uint64_t offset, uint64_t count, uint64_t size) {
  return offset <= size && count <= size - offset;
}

// Moves forward through a stream. To the reader an error looks like the stream's end, so status()
// must be asked before anything is concluded from that. Not thread-safe.
class Cursor {
 public:
  // Gives the next piece, valid until the next call; an empty one at the end.
  using Next = std::function<absl::StatusOr<absl::string_view>()>;

  explicit Cursor(Next next) : next_(std::move(next)) {}

  // The bytes ahead: `count` or more, unless the stream ends first. Valid until the next call.
  absl::string_view Peek(size_t count);
  // Skips `count` bytes, or to the end of the stream if that comes first.
  void Skip(uint64_t count);
  // Skips to the end of the stream, and returns status().
  absl::Status Finish();

  uint64_t offset() const { return offset_; }
  const absl::Status& status() const { return status_; }

 private:
  absl::string_view Pull();

  Next next_;
  absl::string_view ahead_;
  // Holds `ahead_` when that spans pieces.
  std::string joined_;
  uint64_t offset_ = 0;
  bool ended_ = false;
  absl::Status status_;
};

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_CURSOR_H_
