// Doing a list of slow things a few at a time.

#ifndef COMMON_BASE_PARALLEL_H_
#define COMMON_BASE_PARALLEL_H_

#include <cstddef>
#include <functional>

#include "absl/status/status.h"

namespace buildml {

// Calls `work` with each index below `count`, on up to `threads` threads, and waits. After the
// first error, which it returns, no more calls start.
absl::Status InParallel(size_t count, size_t threads,
                        const std::function<absl::Status(size_t)>& work);

}  // namespace buildml

#endif  // COMMON_BASE_PARALLEL_H_
