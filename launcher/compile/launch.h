// One launch: from a compiler's arguments to its exit status.

#ifndef LAUNCHER_COMPILE_LAUNCH_H_
#define LAUNCHER_COMPILE_LAUNCH_H_

#include <optional>

#include "common/base/file.h"
#include "launcher/parse/words.h"

namespace buildml::launcher {

// Carries out the call in `argv`, whose first word is the compiler's path, and returns its exit
// status. `folder` is the job's compile folder, and `environment` no longer leads to the launcher.
// Nothing if it has done nothing, and the compiler should simply take this process's place.
std::optional<int> Launch(const Words& argv, const Path& folder, const Environment& environment);

}  // namespace buildml::launcher

#endif  // LAUNCHER_COMPILE_LAUNCH_H_
