// Whether a job fits a host, and what it is granted there.

#ifndef SERVER_SCHEDULER_FIT_H_
#define SERVER_SCHEDULER_FIT_H_

#include <optional>
#include <string>
#include <vector>

#include "server/scheduler/driver.h"
#include "server/scheduler/types.h"

namespace buildml::server {

// A job's "need": everything that decides which hosts could ever run it.
struct HostRequirements {
  static HostRequirements Of(const v1::JobSpec& spec);
  // A text that is equal exactly for equal needs.
  std::string Signature() const;
  bool wants_engine() const { return container || engine; }
  bool wants_devices() const { return requirements.has_accelerator(); }

  v1::Requirements requirements;
  // `container`: a container engine runs the job. `bake`: that engine must also be able to run bake
  // builds.
  bool container = false;
  bool bake = false;
  // The job starts containers of its own, and so needs an engine even on the host.
  bool engine = false;
  // The id of an image that cannot be pulled.
  std::string local_image;
  // The job is not a fork's but its pools name the pool for forks, which it must still be kept out
  // of.
  bool barred_from_forks = false;
  // The job's source has Git LFS files, or others that an agent would get wrong from the commit
  // alone.
  bool exact_source = false;
  // The agent must have the compiler cache: the job verifies its entries, or is a helper.
  bool compiler_cache = false;
  // The job uses something that only an agent with Host.runs_steps has.
  bool steps = false;
  // The job has `container.ipc`, `ulimits` or `capabilities`.
  bool kernel_options = false;
  bool id_tokens = false;
  // The agent must allow each of these.
  std::vector<v1::Volume> volumes;
  // Why no cluster can run the job. Empty if one can.
  std::string not_in_pod;
  // A cluster must allow each of these.
  std::vector<std::string> capabilities;
};

// The sizes that history and `parallelism` add to a job's need.
struct Sizing {
  // The memory that is set aside for a job that has no limit.
  Bytes memory_estimate;
  Bytes memory_per_job;
  int parallelism_cap = 0;  // Zero: none.
};

// A reference to a job's requirements, together with its sizing.
struct SizedRequest {
  const HostRequirements& need;
  Sizing sizing;
};

struct CpuMemory {
  int64_t millicpus = 0;
  Bytes memory;
};

// The resources that are free on a host. `devices` points into the v1::Host that they came from.
struct FreeResources {
  // All of `host`, less its devices that are out of service.
  static FreeResources Of(const v1::Host& host);
  // Whether all of the grant is free.
  bool Has(const v1::Grant& grant) const;
  void Take(const v1::Grant& grant);
  // Frees the resources of `grant`. Its devices go to the front of `devices`, to be granted again
  // first.
  void Give(const v1::Grant& grant, const v1::Host& host);
  // Reduces each resource to what `other` has too.
  void Intersect(const FreeResources& other);
  // Whether one more attempt may start. Only a cluster's node says no.
  bool HasPlaceForPod() const;
  // Reduces `free` so that the jobs without devices stay within `allowance`.
  void LimitCpuJobs(const CpuMemory& allowance);

  CpuMemory free;
  Bytes disk;
  std::vector<const v1::Device*> devices;
  // The CPUs and memory that are allocated to jobs without devices.
  CpuMemory used_by_cpu_jobs;
  // On a cluster's node: how many more Pods it takes, and what each uses beyond its grant. That of
  // the next Pod has been subtracted from the amounts above already.
  int64_t pods = int64_t{1} << 32;
  CpuMemory overhead;
  Bytes disk_overhead;
};

bool DeviceSuits(const v1::Device& device, const v1::AcceleratorRequest& request);

// How the host's driver does with the worst of its devices that suit `request`. kUnmet if none do.
DriverFit DriverFitOf(const v1::Host& host, const v1::AcceleratorRequest& request);
// DescribeDriverFit for that device.
std::string DescribeDriverFitOf(const v1::Host& host, const v1::AcceleratorRequest& request);

// Whether the host's total CPUs, memory and disk cover `asked`, however much is in use.
bool IsLargeEnough(const v1::Host& host, const v1::Requirements& asked);

// Why the job may not run in the host's pool. Empty if it may.
std::string WhyPoolIsUnfit(const HostRequirements& need, const v1::Host& host);

// Why `host` could not run the job even if idle and healthy. Empty if it could. For a cluster,
// `host` must be the shape of one of its groups.
std::string WhyUnfit(const HostRequirements& need, const v1::Host& host);

// The memory to allocate to the job on a host with `host_memory` in all. It is never less on a
// larger host.
Bytes MemoryToSetAside(const SizedRequest& sized, Bytes host_memory);
// The same for one host, with the bounds of its cluster if it is a node.
Bytes MemoryToSetAside(const SizedRequest& sized, const v1::Host& host);

// The job's allocation out of `available`. Nothing if that is not enough.
std::optional<v1::Grant> TryGrant(const SizedRequest& sized, const v1::Host& host,
                                  const FreeResources& available);

// The resources that `available` lacks for the job, in words. Empty when TryGrant would succeed.
std::string Shortfall(const SizedRequest& sized, const v1::Host& host,
                      const FreeResources& available);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_FIT_H_
