// The structure of a ZIP file, ZIP64 included. What is malformed is kInvalidArgument.

#ifndef COMMON_WHEEL_ZIP_H_
#define COMMON_WHEEL_ZIP_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "common/wheel/source.h"

namespace buildml::wheel {

// Reads a source in large pieces. The source must outlive it. Not thread-safe.
class ZipInput {
 public:
  ZipInput(const Source& source, std::function<bool()> cancelled)
      : source_(source), cancelled_(std::move(cancelled)) {}

  uint64_t size() const { return static_cast<uint64_t>(source_.size); }
  // `count` or more bytes from `offset`, valid until the next call.
  absl::StatusOr<absl::string_view> At(uint64_t offset, size_t count);
  absl::Status CheckCancelled() const;

 private:
  const Source& source_;
  std::function<bool()> cancelled_;
  uint64_t start_ = 0;
  std::string bytes_;
};

struct ZipEntry {
  bool is_folder() const { return name.ends_with('/'); }

  std::string name;
  uint64_t size = 0;
  uint64_t packed_size = 0;
  // The offset of the entry's local header.
  uint64_t offset = 0;
  // Where the next entry, or the directory, starts.
  uint64_t limit = 0;
  uint32_t crc = 0;
  bool deflated = false;
  // Whether the entry's CRC and sizes also follow its data.
  bool has_descriptor = false;
};

// The entries in the order of their data. Refuses a file that is too large once unpacked, so that
// reading them all takes a time in proportion to the file's own size.
absl::StatusOr<std::vector<ZipEntry>> ReadZipDirectory(ZipInput& input);

// Where the entry's data starts. Its local header and descriptor must agree with the directory,
// and reach to the next entry, since uv reads a download from its start and pip from its end.
absl::StatusOr<uint64_t> FindZipData(ZipInput& input, const ZipEntry& entry);

// kInvalidArgument: "NAME is corrupt: REASON".
absl::Status CorruptEntry(const ZipEntry& entry, absl::string_view reason);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_ZIP_H_
