// Making PTX independent of the times of its source files.

#ifndef LAUNCHER_PARSE_PTX_H_
#define LAUNCHER_PARSE_PTX_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"

namespace buildml::launcher {

// With -lineinfo or -G, ptxas copies the time and the size of each source file into the GPU code,
// unless the file's ".file" line gives them. This adds a fixed time and the true size to those
// lines, so that every checkout makes the same code and the PTX says all that ptxas depends on.
std::string StampSourceFiles(absl::string_view ptx,
                             absl::FunctionRef<int64_t(const std::string&)> size_of);

}  // namespace buildml::launcher

#endif  // LAUNCHER_PARSE_PTX_H_
