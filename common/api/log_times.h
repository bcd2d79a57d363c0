// The file of times that lies beside a log, on the agent and on the server. It is a row of records
// by rising offset, each an offset and a time in Unix milliseconds, as 64-bit little-endian
// numbers.

#ifndef COMMON_API_LOG_TIMES_H_
#define COMMON_API_LOG_TIMES_H_

#include <cstdint>

#include "absl/status/status.h"
#include "buildml/v1/work.pb.h"
#include "common/base/file.h"

namespace buildml {

using LogTimes = google::protobuf::RepeatedPtrField<v1::LogTime>;

// Adds those of `times` that go on from the file's last offset and lie before `end`. It first cuts
// off a record that a crash has left incomplete. Writers must take turns.
absl::Status AppendLogTimes(const Path& path, const LogTimes& times, int64_t end);

// Adds to `times` the records for the log's bytes from `start` up to `end`. The first may begin
// before `start`. Returns `end` or, where the records would not fit one message, the offset up to
// which they reach. A file that is missing or cannot be read has none.
int64_t ReadLogTimes(const Path& path, int64_t start, int64_t end, LogTimes& times);

}  // namespace buildml

#endif  // COMMON_API_LOG_TIMES_H_
