// The architecture of an ELF file that a GPU loads, from its header. Empty when it is not known.

#ifndef COMMON_WHEEL_GPU_OBJECT_H_
#define COMMON_WHEEL_GPU_OBJECT_H_

#include <cstdint>
#include <string>

namespace buildml::wheel {

// Of a .cubin file.
std::string CubinArch(uint64_t abi_version, uint64_t flags);

// Of a .hsaco or .co file.
std::string AmdObjectArch(uint64_t flags);

}  // namespace buildml::wheel

#endif  // COMMON_WHEEL_GPU_OBJECT_H_
