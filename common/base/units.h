// Sizes, durations, CPU counts and architectures, as people type and read them.

#ifndef COMMON_BASE_UNITS_H_
#define COMMON_BASE_UNITS_H_

#include <compare>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace buildml {

class Bytes {
 public:
  constexpr Bytes() = default;
  constexpr explicit Bytes(int64_t count) : count_(count) {}
  constexpr int64_t count() const { return count_; }

  constexpr auto operator<=>(const Bytes&) const = default;
  constexpr Bytes operator+(Bytes other) const { return Bytes(count_ + other.count_); }
  constexpr Bytes operator-(Bytes other) const { return Bytes(count_ - other.count_); }
  constexpr Bytes& operator+=(Bytes other) { return *this = *this + other; }
  constexpr Bytes& operator-=(Bytes other) { return *this = *this - other; }

 private:
  int64_t count_ = 0;
};

constexpr Bytes KiB(int64_t n) { return Bytes(n << 10); }
constexpr Bytes MiB(int64_t n) { return Bytes(n << 20); }
constexpr Bytes GiB(int64_t n) { return Bytes(n << 30); }

// Parses a size. "64G", "64GB", "64Gi" and "64 GiB" are all 64 × 2^30 bytes, as they are to Docker.
// A number other than 0 needs a unit, because "64" never means 64 bytes.
absl::StatusOr<Bytes> ParseBytes(absl::string_view text);
// A size for people, such as "1.5 GiB".
std::string FormatBytes(Bytes size);

// Parses a duration such as "90m", "1h30m", "1.5h", "2 hours", "30d" or "250ms". A number other
// than 0 needs a unit.
absl::StatusOr<absl::Duration> ParseDuration(absl::string_view text);
// A duration for people, in at most its two largest units: "1h30m", "12s", "250ms".
std::string HumanDuration(absl::Duration duration);

// Parses a number of CPUs, such as "16" or "0.5", into thousandths of a CPU.
absl::StatusOr<int64_t> ParseMillicpus(absl::string_view text);
std::string FormatMillicpus(int64_t millicpus);

// Normalises an architecture's name: "x86_64" for amd64 and x64, "aarch64" for arm64.
absl::StatusOr<std::string> ParseArch(absl::string_view text);
// The architecture this program was built for.
std::string NativeArch();

}  // namespace buildml

#endif  // COMMON_BASE_UNITS_H_
