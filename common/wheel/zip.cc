#include "common/wheel/zip.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/wheel/cursor.h"

namespace buildml::wheel {
namespace {

constexpr size_t kReadAhead = 1 << 20;

// Together these keep the memory of a check under 64 MiB.
constexpr uint64_t kMostEntries = 200'000;
constexpr Bytes kLargestDirectory = MiB(24);

// Libraries pack about 3 to 1, and deflate's utmost is 1032 to 1.
constexpr uint64_t kLargestRatio = 100;
constexpr Bytes kAlwaysUnpacked = MiB(128);

constexpr size_t kEndSize = 22;
constexpr size_t kLocatorSize = 20;
constexpr size_t kEnd64Size = 56;
constexpr size_t kCentralSize = 46;
constexpr size_t kLocalSize = 30;
// In a field of 32 bits: the value is in the ZIP64 extra field.
constexpr uint64_t kDeferred = 0xFFFFFFFF;

constexpr uint64_t kEncryptedFlag = 1;
constexpr uint64_t kDescriptorFlag = 8;
constexpr uint64_t kStoredMethod = 0;
constexpr uint64_t kDeflateMethod = 8;

struct DirectorySpan {
  uint64_t entries = 0;
  uint64_t size = 0;
  uint64_t offset = 0;
  // Where the records that describe it start.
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
  return start + at;
}

absl::StatusOr<DirectorySpan> FindDirectory(ZipInput& input) {
  ASSIGN_OR_RETURN(const uint64_t end, FindEndRecord(input));
  ASSIGN_OR_RETURN(absl::string_view record, input.At(end, kEndSize));
  DirectorySpan span{.entries = LoadLittle(record, 10, 2),
                     .size = LoadLittle(record, 12, 4),
                     .offset = LoadLittle(record, 16, 4),
                     .end = end};
  if (end < kLocatorSize + kEnd64Size) return span;
  ASSIGN_OR_RETURN(record, input.At(end - kLocatorSize, kLocatorSize));
  if (!absl::StartsWith(record, "PK\6\7")) return span;
  const uint64_t end64 = LoadLittle(record, 8, 8);
  if (!Fits(end64, kEnd64Size, end - kLocatorSize)) {
    return CorruptDirectory("the ZIP64 record is outside the file");
  }
  ASSIGN_OR_RETURN(record, input.At(end64, kEnd64Size));
  if (!absl::StartsWith(record, "PK\6\6")) return CorruptDirectory("the ZIP64 record is missing");
  return DirectorySpan{.entries = LoadLittle(record, 32, 8),
                       .size = LoadLittle(record, 40, 8),
                       .offset = LoadLittle(record, 48, 8),
                       .end = end64};
}

absl::string_view FindZip64Field(absl::string_view extra) {
  while (extra.size() >= 4) {
    const absl::string_view data = extra.substr(4, LoadLittle(extra, 2, 2));
    if (LoadLittle(extra, 0, 2) == 1) return data;
    extra.remove_prefix(4 + data.size());
  }
  return {};
}

// Gives each deferred value its own from the extra fields. False if one is not there.
bool Widen(absl::string_view extra, std::initializer_list<uint64_t*> values) {
  absl::string_view wide = FindZip64Field(extra);
  for (uint64_t* value : values) {
    if (*value != kDeferred) continue;
    if (wide.size() < 8) return false;
    *value = LoadLittle(wide, 0, 8);
    wide.remove_prefix(8);
  }
  return true;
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
                 .deflated = method == kDeflateMethod};
  if (!Widen(header.substr(kCentralSize + name_size, extra_size),
             {&entry.size, &entry.packed_size, &entry.offset})) {
    return CorruptEntry(entry, "its ZIP64 sizes are missing");
  }
  if ((LoadLittle(header, 8, 2) & kEncryptedFlag) != 0) {
    return absl::InvalidArgumentError(Shorten(entry.name) + " is encrypted");
  }
  if (!entry.deflated && method != kStoredMethod) {
    return absl::InvalidArgumentError(absl::StrCat(
        Shorten(entry.name), " is packed with ZIP method ", method, "; only deflate is accepted"));
  }
  if (!entry.deflated && entry.size != entry.packed_size) {
    return CorruptEntry(entry, "it is not packed, and yet has two sizes");
  }
  return entry;
}

// Entries that share their data are how a small file unpacks to terabytes.
absl::Status SetLimits(std::vector<ZipEntry>& entries, uint64_t directory) {
  std::sort(entries.begin(), entries.end(),
            [](const ZipEntry& a, const ZipEntry& b) { return a.offset < b.offset; });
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
  bool agrees = header.substr(kLocalSize, name_size) == entry.name &&
                LoadLittle(header, 8, 2) == (entry.deflated ? kDeflateMethod : kStoredMethod);
  // A writer that could not seek puts the sizes after the data, and zeros here.
  if ((LoadLittle(header, 6, 2) & kDescriptorFlag) == 0) {
    uint64_t packed_size = LoadLittle(header, 18, 4);
    uint64_t size = LoadLittle(header, 22, 4);
    agrees = agrees &&
             Widen(header.substr(kLocalSize + name_size, extra_size), {&size, &packed_size}) &&
             size == entry.size && packed_size == entry.packed_size &&
             LoadLittle(header, 14, 4) == entry.crc;
  }
  if (!agrees) return CorruptEntry(entry, "its header disagrees with the ZIP directory");
  return entry.offset + length;
}

absl::Status CorruptEntry(const ZipEntry& entry, absl::string_view reason) {
  return absl::InvalidArgumentError(absl::StrCat(Shorten(entry.name), " is corrupt: ", reason));
}

}  // namespace buildml::wheel
