// Names of GPU code: machine code as "sm_90a" or "gfx942", and PTX as "compute_90". No I/O.

#ifndef COMMON_WHEEL_GPU_ARCH_H_
#define COMMON_WHEEL_GPU_ARCH_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::wheel {

// Parses a list of GPU architectures into sorted names without repeats; none for blank text. Items
// are separated by ";", "," or spaces, and spelled as nvcc, PyTorch, CMake or hipcc take them:
// "sm_90a", "compute_90", "8.0", "9.0+PTX", "80-real", "gfx942", "gfx90a:xnack-".
absl::StatusOr<std::vector<std::string>> ParseGpuArchs(absl::string_view text);

// The kind of accelerator that `code` is for: "cuda", "rocm", or empty if it is neither.
absl::string_view GpuKindOf(absl::string_view code);

// Whether a device of architecture `device_arch`, such as "sm_86" or "gfx942", runs `code`.
bool CanRun(absl::string_view device_arch, absl::string_view code);

template <typename Strings>
bool CanRunAny(absl::string_view device_arch, const Strings& codes) {
  for (const auto& code : codes) {
    if (CanRun(device_arch, code)) return true;
  }
  return false;
}

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_GPU_ARCH_H_
