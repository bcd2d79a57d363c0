// Measuring how busy a host is.

#ifndef AGENT_HOST_LOAD_H_
#define AGENT_HOST_LOAD_H_

#include <cstdint>

#include "agent/host/host.h"
#include "buildml/v1/host.pb.h"

namespace buildml::agent {

// Measures the host's load, and leaves out any figure that cannot be read. Not thread-safe.
class LoadMeter {
 public:
  // Measures the load now. CPU use is averaged since the last call, or since boot. The call may
  // take `tool_timeout`.
  v1::HostLoad Measure(const v1::Host& host, const HostSettings& settings, const Path& state_dir);

 private:
  double CpuBusyRatio(const Path& system_root);

  uint64_t busy_ticks_ = 0;
  uint64_t all_ticks_ = 0;
};

}  // namespace buildml::agent

#endif  // AGENT_HOST_LOAD_H_
