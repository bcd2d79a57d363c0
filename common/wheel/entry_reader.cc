#include "common/wheel/entry_reader.h"

#include <zlib.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/wheel/cursor.h"

namespace buildml::wheel {
namespace {

constexpr uint64_t kChunkSize = 1 << 20;
// Bounds the bookmarks that are kept for ReadAt, since each holds 40 KiB of zlib's state.
constexpr uint64_t kMostBookmarks = 128;

}  // namespace

void EntryReader::EndStream::operator()(z_stream_s* stream) const {
  inflateEnd(stream);
  delete stream;
}

absl::StatusOr<EntryReader> EntryReader::Open(ZipInput& input, const ZipEntry& entry) {
  ASSIGN_OR_RETURN(const uint64_t data, FindZipData(input, entry));
  EntryReader reader(input, entry, data);
  if (entry.deflated) {
    reader.position_.stream.reset(new z_stream());
    BUILDML_CHECK(inflateInit2(reader.position_.stream.get(), -MAX_WBITS) == Z_OK);
  }
  return reader;
}

EntryReader::Position EntryReader::Duplicate(const Position& position) {
  Position copy{.packed = position.packed, .unpacked = position.unpacked};
  if (position.stream) {
    copy.stream.reset(new z_stream());
    BUILDML_CHECK(inflateCopy(copy.stream.get(), position.stream.get()) == Z_OK);
  }
  return copy;
}

absl::StatusOr<size_t> EntryReader::Unpack(std::string& out) {
  size_t done = 0;
  for (bool ended = false; done < out.size() && !ended;) {
    const uint64_t left = entry_->packed_size - position_.packed;
    ASSIGN_OR_RETURN(absl::string_view packed, input_->At(data_ + position_.packed, 1));
    packed = packed.substr(0, left);
    z_stream* stream = position_.stream.get();
    if (stream == nullptr) {
      const size_t copied = packed.copy(out.data() + done, out.size() - done);
      position_.packed += copied;
      done += copied;
      ended = copied == left;
      continue;
    }
    stream->next_in = reinterpret_cast<Bytef*>(const_cast<char*>(packed.data()));
    stream->avail_in = static_cast<uInt>(packed.size());
    stream->next_out = reinterpret_cast<Bytef*>(out.data() + done);
    stream->avail_out = static_cast<uInt>(out.size() - done);
    const int result = inflate(stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) {
      return CorruptEntry(*entry_, stream->msg != nullptr ? stream->msg : "its data ends early");
    }
    position_.packed += packed.size() - stream->avail_in;
    done = out.size() - stream->avail_out;
    ended = result == Z_STREAM_END;
  }
  position_.unpacked += done;
  return done;
}

absl::Status EntryReader::NextChunk() {
  RETURN_IF_ERROR(input_->CheckCancelled());
  chunk_.resize(std::min(kChunkSize, entry_->size - position_.unpacked));
  ASSIGN_OR_RETURN(const size_t size, Unpack(chunk_));
  return size == chunk_.size()
             ? absl::OkStatus()
             : CorruptEntry(*entry_, "it unpacks to fewer bytes than the ZIP directory says");
}

absl::Status EntryReader::CheckEnd() {
  std::string beyond(1, '\0');
  ASSIGN_OR_RETURN(const size_t size, Unpack(beyond));
  if (size > 0)
    return CorruptEntry(*entry_, "it unpacks to more bytes than the ZIP directory says");
  if (position_.packed != entry_->packed_size) {
    return CorruptEntry(*entry_, "other bytes follow its data");
  }
  return crc_ == entry_->crc ? absl::OkStatus() : CorruptEntry(*entry_, "its CRC is wrong");
}

absl::StatusOr<absl::string_view> EntryReader::Next() {
  if (position_.unpacked == entry_->size) {
    RETURN_IF_ERROR(CheckEnd());
    return absl::string_view();
  }
  const uint64_t chunks_done = position_.unpacked / kChunkSize;
  const uint64_t stride = 1 + entry_->size / kChunkSize / kMostBookmarks;
  if (chunks_done == 1) first_chunk_ = chunk_;
  if (chunks_done > 0 && (chunks_done - 1) % stride == 0)
    bookmarks_.push_back(Duplicate(position_));
  RETURN_IF_ERROR(NextChunk());
  crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(chunk_.data()), chunk_.size());
  return absl::string_view(chunk_);
}

absl::StatusOr<absl::string_view> EntryReader::Revisit(uint64_t offset) {
  if (offset < first_chunk_.size()) return absl::string_view(first_chunk_).substr(offset);
  const bool behind = offset < position_.unpacked - chunk_.size();
  if (behind || offset >= position_.unpacked) {
    const auto nearest = std::find_if(bookmarks_.rbegin(), bookmarks_.rend(),
                                      [&](const Position& at) { return at.unpacked <= offset; });
    if (behind || nearest->unpacked > position_.unpacked) position_ = Duplicate(*nearest);
    while (offset >= position_.unpacked) RETURN_IF_ERROR(NextChunk());
  }
  return absl::string_view(chunk_).substr(chunk_.size() - (position_.unpacked - offset));
}

absl::StatusOr<std::string> EntryReader::ReadAt(uint64_t offset, size_t count) {
  BUILDML_CHECK(Fits(offset, count, entry_->size));
  std::string bytes;
  while (bytes.size() < count) {
    ASSIGN_OR_RETURN(const absl::string_view piece, Revisit(offset + bytes.size()));
    bytes.append(piece.data(), std::min(piece.size(), count - bytes.size()));
  }
  return bytes;
}

absl::StatusOr<std::string> ReadWholeEntry(ZipInput& input, const ZipEntry& entry, Bytes limit) {
  if (entry.size > static_cast<uint64_t>(limit.count())) {
    return absl::InvalidArgumentError(
        absl::StrCat(Shorten(entry.name), " is larger than ", FormatBytes(limit)));
  }
  ASSIGN_OR_RETURN(EntryReader reader, EntryReader::Open(input, entry));
  std::string bytes;
  bytes.reserve(entry.size);
  while (true) {
    ASSIGN_OR_RETURN(const absl::string_view piece, reader.Next());
    if (piece.empty()) return bytes;
    bytes.append(piece.data(), piece.size());
  }
}

}  // namespace buildml::wheel
