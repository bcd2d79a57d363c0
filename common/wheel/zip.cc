#include "common/wheel/zip.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/wheel/cursor.h"
#include "common/wheel/zip_extra.h"

namespace buildml::wheel {
namespace {

constexpr size_t kReadAhead = 1 << 20;

// The limits on entries and on the directory's size together keep the memory of a check under 64
// MiB.
constexpr uint64_t kMostEntries = 200'000;
constexpr Bytes kLargestDirectory = MiB(24);

// A wheel that unpacks to over kAlwaysUnpacked and over this many times its size is refused as a
// ZIP bomb. Libraries pack about 3 to 1, and deflate's utmost is 1032 to 1.
constexpr uint64_t kLargestRatio = 100;
constexpr Bytes kAlwaysUnpacked = MiB(128);

constexpr size_t kEndSize = 22;
constexpr size_t kLocatorSize = 20;
constexpr size_t kEnd64Size = 56;
constexpr size_t kCentralSize = 46;
constexpr size_t kLocalSize = 30;

constexpr uint64_t kNewestZipVersion = 63;
constexpr uint64_t kEncryptedFlags = 0x41;
constexpr uint64_t kDescriptorFlag = 8;
constexpr uint64_t kPatchFlag = 0x20;
constexpr uint64_t kUtf8Flag = 0x800;
constexpr uint64_t kStoredMethod = 0;
constexpr uint64_t kDeflateMethod = 8;

struct DirectorySpan {
  uint64_t entries = 0;
  uint64_t size = 0;
  uint64_t offset = 0;
  // The offset at which the records that describe the directory start.
  uint64_t end = 0;
};

absl::Status CorruptDirectory(absl::string_view reason) {
  return absl::InvalidArgumentError(absl::StrCat("its ZIP directory is corrupt: ", reason));
}

absl::StatusOr<uint64_t> FindEndRecord(ZipInput& input) {
  const uint64_t length = std::min<uint64_t>(input.size(), kEndSize + 0xFFFF);
  const uint64_t start = input.size() - length;
  ASSIGN_OR_RETURN(const absl::string_view tail, input.At(start, length));
  const size_t at = tail.rfind("PK\5\6");
  if (at == absl::string_view::npos || !Fits(at, kEndSize, tail.size()) ||
      at + kEndSize + LoadLittle(tail, at + 20, 2) != tail.size()) {
    return absl::InvalidArgumentError(
        "it is truncated, or is not a ZIP file: it does not end with a ZIP directory");
  }
  // Refuses bytes 1 to 8 in the comment, which uv takes for a sign that it hides another ZIP file.
  if (tail.find_first_of("\1\2\3\4\5\6\7\10", at + kEndSize) != absl::string_view::npos) {
    return CorruptDirectory("its comment has control characters");
  }
  return start + at;
}

// Reads the ZIP64 end record. `narrow` is the ordinary end record, at `end`. Each of its fields is
// all ones, or repeats that of the ZIP64 record.
absl::StatusOr<DirectorySpan> ReadZip64End(ZipInput& input, absl::string_view narrow,
                                           uint64_t end) {
  const uint64_t end64 = end - kLocatorSize - kEnd64Size;
  ASSIGN_OR_RETURN(const absl::string_view record, input.At(end64, kEnd64Size + kLocatorSize));
  const absl::string_view locator = record.substr(kEnd64Size);
  if (!absl::StartsWith(record, "PK\6\6") || LoadLittle(record, 4, 8) != kEnd64Size - 12 ||
      LoadLittle(locator, 8, 8) != end64) {
    return CorruptDirectory("the ZIP64 record is missing, misplaced or extended");
  }
  const DirectorySpan span{.entries = LoadLittle(record, 32, 8),
                           .size = LoadLittle(record, 40, 8),
                           .offset = LoadLittle(record, 48, 8),
                           .end = end64};
  if (LoadLittle(record, 16, 8) != 0 || LoadLittle(record, 24, 8) != span.entries ||
      LoadLittle(locator, 4, 4) != 0 || LoadLittle(locator, 16, 4) != 1) {
    return CorruptDirectory("it spans several disks");
  }
  const auto agrees = [&](size_t at, size_t width, uint64_t wide) {
    const uint64_t value = LoadLittle(narrow, at, width);
    return value == wide || value == (uint64_t{1} << (8 * width)) - 1;
  };
  if (!agrees(4, 2, 0) || !agrees(6, 2, 0) || !agrees(8, 2, span.entries) ||
      !agrees(10, 2, span.entries) || !agrees(12, 4, span.size) || !agrees(16, 4, span.offset)) {
    return CorruptDirectory("its two end records disagree");
  }
  return span;
}

absl::StatusOr<DirectorySpan> FindDirectory(ZipInput& input) {
  ASSIGN_OR_RETURN(const uint64_t end, FindEndRecord(input));
  ASSIGN_OR_RETURN(const absl::string_view tail, input.At(end, kEndSize));
  const std::string record(tail.substr(0, kEndSize));
  if (end >= kLocatorSize + kEnd64Size) {
    ASSIGN_OR_RETURN(const absl::string_view locator, input.At(end - kLocatorSize, kLocatorSize));
    if (absl::StartsWith(locator, "PK\6\7")) return ReadZip64End(input, record, end);
  }
  if (LoadLittle(record, 4, 4) != 0 || LoadLittle(record, 8, 2) != LoadLittle(record, 10, 2)) {
    return CorruptDirectory("it spans several disks");
  }
  return DirectorySpan{.entries = LoadLittle(record, 10, 2),
                       .size = LoadLittle(record, 12, 4),
                       .offset = LoadLittle(record, 16, 4),
                       .end = end};
}

absl::Status BlameEntry(const ZipEntry& entry, const absl::Status& status) {
  return status.ok() ? status : CorruptEntry(entry, status.message());
}

// Refuses an entry that needs a ZIP feature which installers lack. `fields` is its local or central
// header from "version needed to extract" on.
absl::Status CheckFeatures(const ZipEntry& entry, absl::string_view fields) {
  const uint64_t flags = LoadLittle(fields, 2, 2);
  if ((flags & kEncryptedFlags) != 0) {
    return absl::InvalidArgumentError(Shorten(entry.name) + " is encrypted");
  }
  if (LoadLittle(fields, 0, 1) > kNewestZipVersion || (flags & kPatchFlag) != 0) {
    return CorruptEntry(entry, "it needs a ZIP feature that installers lack");
  }
  if ((flags & kUtf8Flag) == 0 && !std::ranges::all_of(entry.name, absl::ascii_isascii)) {
    return CorruptEntry(entry, "its name is not ASCII, and is not marked as UTF-8");
  }
  return absl::OkStatus();
}

// Reads the entry at `at`, and moves `at` past it.
absl::StatusOr<ZipEntry> ReadCentralEntry(ZipInput& input, uint64_t& at, uint64_t end) {
  if (!Fits(at, kCentralSize, end)) return CorruptDirectory("it has fewer entries than it says");
  ASSIGN_OR_RETURN(absl::string_view header, input.At(at, kCentralSize));
  const size_t name_size = LoadLittle(header, 28, 2);
  const size_t extra_size = LoadLittle(header, 30, 2);
  const size_t length = kCentralSize + name_size + extra_size + LoadLittle(header, 32, 2);
  if (!absl::StartsWith(header, "PK\1\2") || !Fits(at, length, end)) {
    return CorruptDirectory(absl::StrCat("there is no entry at byte ", at));
  }
  ASSIGN_OR_RETURN(header, input.At(at, length));
  at += length;
  const uint64_t method = LoadLittle(header, 10, 2);
  ZipEntry entry{.name = std::string(header.substr(kCentralSize, name_size)),
                 .size = LoadLittle(header, 24, 4),
                 .packed_size = LoadLittle(header, 20, 4),
                 .offset = LoadLittle(header, 42, 4),
                 .crc = static_cast<uint32_t>(LoadLittle(header, 16, 4)),
                 .deflated = method == kDeflateMethod,
                 .has_descriptor = (LoadLittle(header, 8, 2) & kDescriptorFlag) != 0};
  const auto zip64 = ReadZipExtra(header.substr(kCentralSize + name_size, extra_size), entry.name);
  RETURN_IF_ERROR(BlameEntry(entry, zip64.status()));
  RETURN_IF_ERROR(BlameEntry(
      entry,
      WidenZipValues(zip64->value_or(""), {&entry.size, &entry.packed_size, &entry.offset})));
  RETURN_IF_ERROR(CheckFeatures(entry, header.substr(6)));
  if (LoadLittle(header, 34, 2) != 0) return CorruptEntry(entry, "it is on another disk");
  if (!entry.deflated && method != kStoredMethod) {
    return absl::InvalidArgumentError(absl::StrCat(
        Shorten(entry.name), " is packed with ZIP method ", method, "; only deflate is accepted"));
  }
  if (!entry.deflated && entry.size != entry.packed_size) {
    return CorruptEntry(entry, "it is not packed, and yet has two sizes");
  }
  if (entry.deflated && entry.packed_size == 0) return CorruptEntry(entry, "its data ends early");
  if (entry.has_descriptor && (entry.is_folder() || !entry.deflated)) {
    return absl::InvalidArgumentError(Shorten(entry.name) +
                                      " has a data descriptor, which uv takes only for a deflated "
                                      "file; write the wheel to a file, and not to a pipe");
  }
  return entry;
}

// Sorts the entries and sets each one's `limit`. Refuses entries that overlap, since shared data is
// how a small file unpacks to terabytes.
absl::Status SetLimits(std::vector<ZipEntry>& entries, uint64_t directory) {
  std::sort(entries.begin(), entries.end(),
            [](const ZipEntry& a, const ZipEntry& b) { return a.offset < b.offset; });
  if (!entries.empty() && entries.front().offset != 0) {
    return CorruptEntry(entries.front(), "other bytes come before it");
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    ZipEntry& entry = entries[i];
    entry.limit = i + 1 < entries.size() ? std::min(entries[i + 1].offset, directory) : directory;
    if (!Fits(entry.offset, kLocalSize, entry.limit) ||
        !Fits(entry.offset + kLocalSize, entry.packed_size, entry.limit)) {
      return CorruptEntry(entry, "it overlaps what follows it");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckUnpackedSize(const std::vector<ZipEntry>& entries, uint64_t file_size) {
  const uint64_t most = std::max<uint64_t>(kAlwaysUnpacked.count(), file_size * kLargestRatio);
  uint64_t total = 0;
  for (const ZipEntry& entry : entries) {
    if (!Fits(total, entry.size, most)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "it is refused as a ZIP bomb: with ", Shorten(entry.name), " it unpacks to more than ",
          FormatBytes(kAlwaysUnpacked), " and more than ", kLargestRatio, " times its own size"));
    }
    total += entry.size;
  }
  return absl::OkStatus();
}

// Checks an entry's whole local `header` against the directory, and returns whether it has a ZIP64
// field.
absl::StatusOr<bool> CheckLocalHeader(const ZipEntry& entry, absl::string_view header) {
  const size_t name_size = LoadLittle(header, 26, 2);
  const auto zip64 = ReadZipExtra(header.substr(kLocalSize + name_size), entry.name);
  RETURN_IF_ERROR(BlameEntry(entry, zip64.status()));
  const uint64_t crc = LoadLittle(header, 14, 4);
  uint64_t packed_size = LoadLittle(header, 18, 4);
  uint64_t size = LoadLittle(header, 22, 4);
  const absl::string_view wide = zip64->value_or("");
  // Accepts a ZIP64 field that only repeats both sizes. Older Pythons write one, and installers
  // allow it in a local header alone.
  if (wide.size() != 16 || LoadLittle(wide, 0, 8) != size ||
      LoadLittle(wide, 8, 8) != packed_size) {
    RETURN_IF_ERROR(BlameEntry(entry, WidenZipValues(wide, {&size, &packed_size})));
  }
  // A writer that could not seek puts the values after the data, and zeros here.
  const bool sizes_follow = entry.has_descriptor && packed_size == 0;
  const bool agrees =
      header.substr(kLocalSize, name_size) == entry.name &&
      LoadLittle(header, 8, 2) == (entry.deflated ? kDeflateMethod : kStoredMethod) &&
      ((LoadLittle(header, 6, 2) & kDescriptorFlag) != 0) == entry.has_descriptor &&
      (crc == entry.crc || (entry.has_descriptor && crc == 0)) &&
      (size == entry.size || (sizes_follow && size == 0)) &&
      (packed_size == entry.packed_size || sizes_follow);
  if (!agrees) return CorruptEntry(entry, "its header disagrees with the ZIP directory");
  RETURN_IF_ERROR(CheckFeatures(entry, header.substr(4)));
  return zip64->has_value();
}

// Checks the bytes between the end of an entry's data, at `start`, and the next entry. They must be
// its data descriptor if it has one, and otherwise none.
absl::Status CheckDescriptor(ZipInput& input, const ZipEntry& entry, uint64_t start, bool zip64) {
  const uint64_t room = entry.limit - start;
  if (!entry.has_descriptor) {
    return room == 0 ? absl::OkStatus() : CorruptEntry(entry, "other bytes follow its data");
  }
  const size_t width = zip64 ? 8 : 4;
  const size_t length = 4 + 2 * width;
  if (room == length || room == 4 + length) {
    ASSIGN_OR_RETURN(absl::string_view bytes, input.At(start, room));
    if (absl::ConsumePrefix(&bytes, "PK\7\10") == (room > length) &&
        LoadLittle(bytes, 0, 4) == entry.crc && LoadLittle(bytes, 4, width) == entry.packed_size &&
        LoadLittle(bytes, 4 + width, width) == entry.size) {
      return absl::OkStatus();
    }
  }
  return CorruptEntry(entry, "its data descriptor disagrees with the ZIP directory");
}

}  // namespace

absl::StatusOr<absl::string_view> ZipInput::At(uint64_t offset, size_t count) {
  if (!Fits(offset, count, size())) return absl::InvalidArgumentError("it is truncated");
  if (offset < start_ || !Fits(offset - start_, count, bytes_.size())) {
    RETURN_IF_ERROR(CheckCancelled());
    const size_t wanted = std::min<uint64_t>(std::max(count, kReadAhead), size() - offset);
    ASSIGN_OR_RETURN(bytes_, source_.read(static_cast<int64_t>(offset), wanted));
    start_ = offset;
    if (bytes_.size() != wanted) return absl::DataLossError("the file changed as it was read");
  }
  return absl::string_view(bytes_).substr(offset - start_);
}

absl::Status ZipInput::CheckCancelled() const {
  return cancelled_ && cancelled_() ? absl::CancelledError("the wheel check was cancelled")
                                    : absl::OkStatus();
}

absl::StatusOr<std::vector<ZipEntry>> ReadZipDirectory(ZipInput& input) {
  ASSIGN_OR_RETURN(const DirectorySpan span, FindDirectory(input));
  if (span.offset > span.end || span.size != span.end - span.offset) {
    return CorruptDirectory("it is not where the file's end says, so bytes were lost or added");
  }
  if (span.entries > kMostEntries || span.size > static_cast<uint64_t>(kLargestDirectory.count())) {
    return absl::InvalidArgumentError(absl::StrCat("it has more than ", kMostEntries,
                                                   " files, or a ZIP directory over ",
                                                   FormatBytes(kLargestDirectory)));
  }
  std::vector<ZipEntry> entries;
  entries.reserve(span.entries);
  uint64_t at = span.offset;
  while (entries.size() < span.entries) {
    ASSIGN_OR_RETURN(ZipEntry entry, ReadCentralEntry(input, at, span.end));
    entries.push_back(std::move(entry));
  }
  if (at != span.end) return CorruptDirectory("it has more entries than it says");
  RETURN_IF_ERROR(SetLimits(entries, span.offset));
  RETURN_IF_ERROR(CheckUnpackedSize(entries, input.size()));
  return entries;
}

absl::StatusOr<uint64_t> FindZipData(ZipInput& input, const ZipEntry& entry) {
  ASSIGN_OR_RETURN(absl::string_view header, input.At(entry.offset, kLocalSize));
  if (!absl::StartsWith(header, "PK\3\4")) return CorruptEntry(entry, "its header is missing");
  const size_t name_size = LoadLittle(header, 26, 2);
  const size_t extra_size = LoadLittle(header, 28, 2);
  const size_t length = kLocalSize + name_size + extra_size;
  if (!Fits(entry.offset + length, entry.packed_size, entry.limit)) {
    return CorruptEntry(entry, "it overlaps what follows it");
  }
  ASSIGN_OR_RETURN(header, input.At(entry.offset, length));
  ASSIGN_OR_RETURN(const bool zip64, CheckLocalHeader(entry, header.substr(0, length)));
  const uint64_t data = entry.offset + length;
  RETURN_IF_ERROR(CheckDescriptor(input, entry, data + entry.packed_size, zip64));
  return data;
}

absl::Status CorruptEntry(const ZipEntry& entry, absl::string_view reason) {
  return absl::InvalidArgumentError(absl::StrCat(Shorten(entry.name), " is corrupt: ", reason));
}

}  // namespace buildml::wheel
