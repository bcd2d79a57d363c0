// Whether a job fits a host, and what it is granted there.

#ifndef SERVER_SCHEDULER_FIT_H_
#define SERVER_SCHEDULER_FIT_H_

#include <optional>
#include <string>
#include <vector>

#include "server/scheduler/types.h"

namespace buildml::server {

// What decides which hosts could ever run a job.
struct HostRequirements {
  static HostRequirements Of(const v1::JobSpec& spec);
  // Equal for equal needs.
  std::string Signature() const;
  bool wants_engine() const { return container || engine; }
  bool wants_devices() const { return requirements.has_accelerator(); }

  v1::Requirements requirements;
  // Whether an engine runs it, and whether that must be able to bake.
  bool container = false;
  bool bake = false;
  // It starts containers of its own, and so needs an engine even on the host.
  bool engine = false;
  // The id of an image that cannot be pulled.
  std::string local_image;
  // It is not a fork's, though its pools name the one for forks.
  bool barred_from_forks = false;
  // Its source has Git LFS files, or others that an agent would get wrong from the commit alone.
  bool exact_source = false;
};

// What history and `parallelism` add to a job's need.
struct Sizing {
  // Set aside for a job that has no limit.
  Bytes memory_estimate;
  Bytes memory_per_job;
  int parallelism_cap = 0;  // Zero: none.
};

// What a job asks of a host. It borrows the need.
struct SizedRequest {
  const HostRequirements& need;
  Sizing sizing;
};

// CPUs and memory.
struct CpuMemory {
  int64_t millicpus = 0;
  Bytes memory;
};

// What is free on a host. It points into the v1::Host it was made from.
struct FreeResources {
  // All of `host`, less its devices that are out of service.
  static FreeResources Of(const v1::Host& host);
  // Whether all of the grant is free.
  bool Has(const v1::Grant& grant) const;
  void Take(const v1::Grant& grant);
  // Devices given back are the first to be granted again.
  void Give(const v1::Grant& grant, const v1::Host& host);
  // Leaves only what `other` has too.
  void Intersect(const FreeResources& other);
  // Leaves only what keeps the jobs without devices within `allowance`.
  void LimitGuests(const CpuMemory& allowance);

  CpuMemory free;
  Bytes disk;
  std::vector<const v1::Device*> devices;
  // Held by jobs without devices.
  CpuMemory guests;
};

bool DeviceSuits(const v1::Device& device, const v1::AcceleratorRequest& request);

// Whether the host has the CPUs, memory and disk in all.
bool IsLargeEnough(const v1::Host& host, const v1::Requirements& asked);

// Why `host` could not run the job even if idle and healthy. Empty if it could.
std::string WhyUnfit(const HostRequirements& need, const v1::Host& host);

// For the job, on a host with this much in all. It is never less on a larger host.
Bytes MemoryToSetAside(const SizedRequest& demand, Bytes host_memory);

// What the job would get out of `room`, if that is enough.
std::optional<v1::Grant> TryGrant(const SizedRequest& demand, const v1::Host& host,
                                  const FreeResources& room);

// What `room` lacks, in words. Empty when TryGrant would succeed.
std::string Shortfall(const SizedRequest& demand, const v1::Host& host, const FreeResources& room);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_FIT_H_
