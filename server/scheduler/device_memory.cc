#include "server/scheduler/device_memory.h"

#include <algorithm>
#include <array>

namespace buildml::server {
namespace {

// The sizes in GiB that GPUs are sold with.
constexpr auto kAdvertisedGibibytes =
    std::to_array<int64_t>({2,  3,  4,  6,  8,  10,  11,  12,  16,  20,  24,  32,  40,  48,
                            64, 72, 80, 94, 96, 128, 141, 144, 180, 186, 192, 252, 256, 288});

// Error correction takes a sixteenth of GDDR memory, and firmware a little more: some drivers
// report 15,109 MiB for a T4, which is 92.2% of its 16 GiB.
constexpr int64_t kLeastPercentReported = 92;

}  // namespace

bool IsMigInstance(const v1::Device& device) {
  return device.slice() || device.id().starts_with("MIG-") || device.selector().starts_with("MIG-");
}

Bytes AdvertisedMemory(const v1::Device& device) {
  const Bytes reported(device.memory_bytes());
  // Agents take the size of a TPU from its data sheet, and that of a MIG instance from its name.
  // A cluster's time slice has the size that its whole GPU reports.
  const bool is_time_slice = device.slice() && reported.count() % GiB(1).count() != 0;
  if (reported <= Bytes() || reported > GiB(1 << 20) || device.kind() == "tpu" ||
      (IsMigInstance(device) && !is_time_slice)) {
    return reported;
  }
  const auto is_near = [reported](int64_t gibibytes) {
    return reported.count() * 100 >= GiB(gibibytes).count() * kLeastPercentReported;
  };
  const int64_t whole = (reported.count() - 1) / GiB(1).count() + 1;
  const auto* const next = std::ranges::lower_bound(kAdvertisedGibibytes, whole);
  if (next != kAdvertisedGibibytes.end() && is_near(*next)) return GiB(*next);
  return is_near(whole) ? GiB(whole) : reported;
}

}  // namespace buildml::server
