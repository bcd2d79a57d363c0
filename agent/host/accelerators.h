// Finding each vendor's devices, and the processes that use them.

#ifndef AGENT_HOST_ACCELERATORS_H_
#define AGENT_HOST_ACCELERATORS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "buildml/v1/host.pb.h"
#include "common/base/file.h"

namespace buildml::agent {

inline constexpr char kCuda[] = "cuda";
inline constexpr char kRocm[] = "rocm";
inline constexpr char kTpu[] = "tpu";

struct FoundDevice {
  v1::Device device;
  // Names the physical card, which MIG instances and partitions share.
  std::string card;
};

struct Scan {
  std::vector<FoundDevice> found;
  // The problem to report for a device of this vendor that is known but not in `found`.
  std::string absence;
};

Scan ScanNvidia(absl::Duration tool_timeout);
Scan ScanAmd(const Path& system_root);
Scan ScanTpu(const Path& system_root);

// The load of each GPU, by its UUID. Each load's `id` is that UUID too.
std::map<std::string, v1::DeviceLoad> NvidiaLoads(absl::Duration tool_timeout);

// The id of one process that uses a device, for each device in use.
using Holders = std::map<std::string, std::string>;

// The processes that hold each GPU, by its UUID. Work on a MIG instance is listed under its GPU.
absl::StatusOr<Holders> NvidiaHolders(absl::Duration tool_timeout);
// The processes that hold each GPU, by its render node. kNotFound: this kernel does not say.
absl::StatusOr<Holders> AmdHolders(const Path& system_root);

}  // namespace buildml::agent

#endif  // AGENT_HOST_ACCELERATORS_H_
