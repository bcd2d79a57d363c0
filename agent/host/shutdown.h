// Telling a shutdown of the machine from a stop of the agent alone.

#ifndef AGENT_HOST_SHUTDOWN_H_
#define AGENT_HOST_SHUTDOWN_H_

#include <cstdint>

#include "common/base/file.h"

namespace buildml::agent {

enum class SystemState : uint8_t { kUnknown, kUp, kShuttingDown };

// Whether systemd is shutting down or rebooting the machine. kUnknown without systemd, and if it
// does not answer within a few seconds. `system_root` stands for "/".
SystemState AskSystemState(const Path& system_root);

}  // namespace buildml::agent

#endif  // AGENT_HOST_SHUTDOWN_H_
