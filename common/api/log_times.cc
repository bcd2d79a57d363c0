#include "common/api/log_times.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "common/base/status.h"

namespace buildml {
namespace {

constexpr int64_t kNumberBytes = 8;
constexpr int64_t kRecordBytes = 2 * kNumberBytes;
constexpr int64_t kMostTimesAtOnce = 16384;

void AppendNumber(int64_t number, std::string& bytes) {
  for (int byte = 0; byte < kNumberBytes; ++byte) {
    bytes.push_back(static_cast<char>(static_cast<uint64_t>(number) >> (8 * byte)));
  }
}

int64_t NumberAt(absl::string_view bytes, int64_t at) {
  uint64_t number = 0;
  for (int byte = 0; byte < kNumberBytes; ++byte) {
    number |= uint64_t{static_cast<unsigned char>(bytes[at + byte])} << (8 * byte);
  }
  return static_cast<int64_t>(number);
}

// The offset in the file's record `index`, or -1 if that cannot be read.
int64_t OffsetOfRecord(int fd, int64_t index) {
  const std::string bytes = ReadAt(fd, index * kRecordBytes, kNumberBytes).value_or("");
  return std::ssize(bytes) == kNumberBytes ? NumberAt(bytes, 0) : -1;
}

// The number of records that start at or before `offset`.
int64_t RecordsUpTo(int fd, int64_t offset) {
  int64_t low = 0;
  for (int64_t high = FileSize(fd).value_or(0) / kRecordBytes; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (OffsetOfRecord(fd, middle) <= offset) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace

absl::Status AppendLogTimes(const Path& path, const LogTimes& times, int64_t end) {
  if (times.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Fd file, OpenFile(path, O_RDWR | O_CREAT | O_APPEND));
  ASSIGN_OR_RETURN(const int64_t size, FileSize(file.get()));
  const int64_t count = size / kRecordBytes;
  if (size % kRecordBytes != 0 && ftruncate(file.get(), count * kRecordBytes) != 0) {
    return ErrnoError("cannot repair " + path.string());
  }
  int64_t last = count == 0 ? -1 : OffsetOfRecord(file.get(), count - 1);
  std::string bytes;
  for (const v1::LogTime& time : times) {
    if (time.offset() <= last || time.offset() >= end) continue;
    last = time.offset();
    AppendNumber(time.offset(), bytes);
    AppendNumber(time.unix_millis(), bytes);
  }
  return WriteAll(file.get(), bytes);
}

int64_t ReadLogTimes(const Path& path, int64_t start, int64_t end, LogTimes& times) {
  if (start >= end) return end;
  const absl::StatusOr<Fd> file = OpenFile(path, O_RDONLY);
  if (!file.ok()) return end;
  const int64_t first = std::max<int64_t>(RecordsUpTo(file->get(), start) - 1, 0);
  const int64_t count =
      std::clamp<int64_t>(RecordsUpTo(file->get(), end - 1) - first, 0, kMostTimesAtOnce + 1);
  const std::string bytes =
      ReadAt(file->get(), first * kRecordBytes, count * kRecordBytes).value_or("");
  for (int64_t index = 0; index < std::ssize(bytes) / kRecordBytes; ++index) {
    const int64_t offset = NumberAt(bytes, index * kRecordBytes);
    if (index == kMostTimesAtOnce) return std::clamp(offset, start + 1, end);
    v1::LogTime& time = *times.Add();
    time.set_offset(offset);
    time.set_unix_millis(NumberAt(bytes, index * kRecordBytes + kNumberBytes));
  }
  return end;
}

}  // namespace buildml
