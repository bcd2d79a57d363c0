// The architecture of a file that a GPU's driver loads, from its header. Empty when it is not
// known.

#ifndef COMMON_WHEEL_GPU_OBJECT_H_
#define COMMON_WHEEL_GPU_OBJECT_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace buildml::wheel {

// The type of a .cubin file's section .nv.compat.
inline constexpr uint64_t kCubinAttributesType = 0x70000086;

// The GPU architecture of a .cubin file. `attributes` is its section .nv.compat, and `tools` is
// .note.nv.tkinfo; older files lack both.
std::string CubinArch(uint64_t abi_version, uint64_t flags, absl::string_view attributes,
                      absl::string_view tools);

// PtxArch finds the architecture of a .ptx file in its first kPtxHeadSize bytes.
inline constexpr size_t kPtxHeadSize = 64 << 10;
std::string PtxArch(absl::string_view head);

// The GPU architecture that the ELF flags of a .hsaco or .co file name.
std::string AmdObjectArch(uint64_t flags);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_GPU_OBJECT_H_
