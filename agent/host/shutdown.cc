#include "agent/host/shutdown.h"

#include "absl/strings/ascii.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

SystemState AskSystemState(const Path& system_root) {
  if (!Exists(system_root / "run/systemd/system")) return SystemState::kUnknown;
  // The exit status is not 0 in any state but "running", so only the output counts.
  const absl::StatusOr<Output> state =
      Run({.argv = {"systemctl", "is-system-running"}}, {.timeout = absl::Seconds(3)});
  if (!state.ok()) return SystemState::kUnknown;
  const absl::string_view word = absl::StripAsciiWhitespace(state->out);
  if (word == "stopping") return SystemState::kShuttingDown;
  const bool is_up = word == "running" || word == "degraded" || word == "starting";
  return is_up ? SystemState::kUp : SystemState::kUnknown;
}

}  // namespace buildml::agent
