// Running git on what strangers wrote, where a few small objects can make it print without end.

#ifndef COMMON_GIT_BOUNDED_H_
#define COMMON_GIT_BOUNDED_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/base/subprocess.h"
#include "common/base/units.h"

namespace buildml::git {

// The default limit on git's output: enough to list a tree of two million files.
inline constexpr Bytes kLongestOutput = MiB(256);

// As RunChecked, but kOutOfRange once the kept output would pass `limit`. Output that goes to
// `options.on_output` is not kept, and has no limit.
absl::StatusOr<std::string> RunBounded(const Command& command, const RunOptions& options = {},
                                       Bytes limit = kLongestOutput);

}  // namespace buildml::git

#endif  // COMMON_GIT_BOUNDED_H_
