#include "agent/host/shutdown.h"

#include "absl/strings/ascii.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

bool IsShuttingDown(const Path& system_root) {
  if (!Exists(system_root / "run/systemd/system")) return false;
  // The exit status is not 0 in any state but "running", so only the output counts.
  const absl::StatusOr<Output> state =
      Run({.argv = {"systemctl", "is-system-running"}}, {.timeout = absl::Seconds(3)});
  return state.ok() && absl::StripAsciiWhitespace(state->out) == "stopping";
}

}  // namespace buildml::agent
