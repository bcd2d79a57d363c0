// Unpacking one entry of a ZIP file.

#ifndef COMMON_WHEEL_ENTRY_READER_H_
#define COMMON_WHEEL_ENTRY_READER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/units.h"
#include "common/wheel/zip.h"

struct z_stream_s;

namespace buildml::wheel {

// Unpacks one ZIP entry a piece at a time. The input and the entry must outlive the reader. Not
// thread-safe.
class EntryReader {
 public:
  static absl::StatusOr<EntryReader> Open(ZipInput& input, const ZipEntry& entry);

  // The next piece, valid until the next call. An empty one ends the entry, and means that its size
  // and CRC were right.
  absl::StatusOr<absl::string_view> Next();

  // Unpacks again `count` bytes at `offset`, which must lie within the entry. Call it only after
  // Next has reached the end. It resumes from bookmarks that Next left, and exists because an ELF
  // file says only at its end where its tables were.
  absl::StatusOr<std::string> ReadAt(uint64_t offset, size_t count);

 private:
  struct EndStream {
    void operator()(z_stream_s* stream) const;
  };
  struct Position {
    uint64_t packed = 0;
    uint64_t unpacked = 0;
    // The decompressor's state; null for an entry that is not packed.
    std::unique_ptr<z_stream_s, EndStream> stream;
  };

  EntryReader(ZipInput& input, const ZipEntry& entry, uint64_t data)
      : input_(&input), entry_(&entry), data_(data) {}

  static Position Duplicate(const Position& position);
  // Fills `out`, unless the data ends first, and gives the number of bytes.
  absl::StatusOr<size_t> Unpack(std::string& out);
  absl::Status NextChunk();
  absl::Status CheckEnd();
  // The bytes from `offset` to the end of their chunk.
  absl::StatusOr<absl::string_view> Revisit(uint64_t offset);

  ZipInput* input_;
  const ZipEntry* entry_;
  uint64_t data_;
  Position position_;
  // The bytes just before `position_`.
  std::string chunk_;
  // A copy of the entry's first chunk; empty for an entry of one chunk.
  std::string first_chunk_;
  std::vector<Position> bookmarks_;
  uint64_t crc_ = 0;
};

// All of an entry that may be no larger than `limit`.
absl::StatusOr<std::string> ReadWholeEntry(ZipInput& input, const ZipEntry& entry, Bytes limit);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_ENTRY_READER_H_
