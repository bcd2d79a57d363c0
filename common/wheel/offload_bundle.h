// The bundles in which hipcc puts ROCm code, plain or compressed. No I/O.

#ifndef COMMON_WHEEL_OFFLOAD_BUNDLE_H_
#define COMMON_WHEEL_OFFLOAD_BUNDLE_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "absl/strings/string_view.h"

namespace buildml::wheel {

inline constexpr absl::string_view kBundleMagic = "__CLANG_OFFLOAD_BUNDLE__";
inline constexpr absl::string_view kPackedBundleMagic = "CCOB";
// The first kBundleHeadSize bytes of a bundle hold its list of targets, even in zstd's largest
// block.
inline constexpr size_t kBundleHeadSize = 160 << 10;

// A CUDA container or a ROCm bundle.
struct GpuContainer {
  // The bundle's size in the file. For the oldest compressed bundles, which do not say, only that
  // of the header.
  uint64_t size = 0;
  std::set<std::string> code;
};

// Reads the bundle that `head` starts with. Nothing if it is malformed.
std::optional<GpuContainer> ReadBundle(absl::string_view head);

// Whether `head` starts with a compressed bundle's magic number and a known version and method. The
// magic number alone is short enough to turn up by chance.
bool IsPackedBundle(absl::string_view head);
std::optional<GpuContainer> ReadPackedBundle(absl::string_view head);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_OFFLOAD_BUNDLE_H_
