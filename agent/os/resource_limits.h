// This process's resource limits, and those with which it starts a script.

#ifndef AGENT_OS_RESOURCE_LIMITS_H_
#define AGENT_OS_RESOURCE_LIMITS_H_

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"

namespace buildml::agent {

// The kernel's number for the limit that engines call `name`, such as "memlock".
std::optional<int> ResourceNumber(absl::string_view name);

// This process's hard limit of that name. Nothing if it is unlimited or unknown.
std::optional<int64_t> OwnHardLimit(absl::string_view name);

// Whether this process has CAP_SYS_RESOURCE, without which no hard limit can be raised.
bool HasResourceCapability();

// A script's soft limit of open files, where the hard limit is no lower. It is systemd's hard
// limit. Some engines give a billion, and a program that closes each descriptor then takes minutes.
inline constexpr int64_t kScriptOpenFiles = 524288;

// Lets this process open as many files as a script may. On a host, the agent's service does that.
void AllowManyOpenFiles();

// Calls `start`, whose new processes may open kScriptOpenFiles and dump no core.
void WithScriptLimits(absl::FunctionRef<void()> start);

}  // namespace buildml::agent

#endif  // AGENT_OS_RESOURCE_LIMITS_H_
