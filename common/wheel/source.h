// Where a wheel's bytes come from.

#ifndef COMMON_WHEEL_SOURCE_H_
#define COMMON_WHEEL_SOURCE_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"

namespace buildml::wheel {

struct Source {
  int64_t size = 0;
  // `count` bytes at `offset`, never asked past `size`. Reads are of 1 MiB, and nearly all go
  // forward. An error ends the work and is returned as it is, so it should not be kInvalidArgument
  // or kOutOfRange, which blame the wheel.
  std::function<absl::StatusOr<std::string>(int64_t offset, size_t count)> read;
};

// The descriptor must outlive the source.
absl::StatusOr<Source> FileSource(int fd);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_SOURCE_H_
