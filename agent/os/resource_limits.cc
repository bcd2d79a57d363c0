#include "agent/os/resource_limits.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

namespace buildml::agent {

std::optional<int> ResourceNumber(absl::string_view name) {
  constexpr auto kResources = std::to_array<std::pair<const char*, int>>({
      {"core", RLIMIT_CORE},
      {"cpu", RLIMIT_CPU},
      {"data", RLIMIT_DATA},
      {"fsize", RLIMIT_FSIZE},
      {"locks", RLIMIT_LOCKS},
      {"memlock", RLIMIT_MEMLOCK},
      {"msgqueue", RLIMIT_MSGQUEUE},
      {"nice", RLIMIT_NICE},
      {"nofile", RLIMIT_NOFILE},
      {"nproc", RLIMIT_NPROC},
      {"rss", RLIMIT_RSS},
      {"rtprio", RLIMIT_RTPRIO},
      {"rttime", RLIMIT_RTTIME},
      {"sigpending", RLIMIT_SIGPENDING},
      {"stack", RLIMIT_STACK},
  });
  for (const auto& [known, resource] : kResources) {
    if (name == known) return resource;
  }
  return std::nullopt;
}

std::optional<int64_t> OwnHardLimit(absl::string_view name) {
  const std::optional<int> resource = ResourceNumber(name);
  rlimit limit = {};
  if (!resource || getrlimit(*resource, &limit) != 0 || !std::in_range<int64_t>(limit.rlim_max)) {
    return std::nullopt;
  }
  return static_cast<int64_t>(limit.rlim_max);
}

bool HasResourceCapability() {
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets = {};
  return syscall(SYS_capget, &header, sets.data()) == 0 &&
         (sets[0].effective & (1U << CAP_SYS_RESOURCE)) != 0;
}

void AllowManyOpenFiles() {
  rlimit files = {};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = std::min<rlim_t>(kScriptOpenFiles, files.rlim_max);
  setrlimit(RLIMIT_NOFILE, &files);
}

void WithScriptLimits(absl::FunctionRef<void()> start) {
  rlimit files = {};
  rlimit core = {};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0 || getrlimit(RLIMIT_CORE, &core) != 0) return start();
  const rlimit many_files = {std::min<rlim_t>(kScriptOpenFiles, files.rlim_max), files.rlim_max};
  const rlimit no_core = {0, core.rlim_max};
  setrlimit(RLIMIT_NOFILE, &many_files);
  setrlimit(RLIMIT_CORE, &no_core);
  start();
  setrlimit(RLIMIT_NOFILE, &files);
  setrlimit(RLIMIT_CORE, &core);
}

}  // namespace buildml::agent
