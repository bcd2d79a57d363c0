// The architecture of an ELF file that a GPU loads, from its header. Empty when it is not known.

#ifndef COMMON_WHEEL_GPU_OBJECT_H_
#define COMMON_WHEEL_GPU_OBJECT_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace buildml::wheel {

// The type of a .cubin file's section .nv.compat.
inline constexpr uint64_t kCubinAttributesType = 0x70000086;

// Of a .cubin file. `attributes` is that section, which older ones lack.
std::string CubinArch(uint64_t abi_version, uint64_t flags, absl::string_view attributes);

// Of a .hsaco or .co file.
std::string AmdObjectArch(uint64_t flags);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_GPU_OBJECT_H_
