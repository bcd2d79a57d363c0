#include "server/scheduler/fit.h"

#include <algorithm>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/pod_support.h"
#include "common/api/volumes.h"
#include "common/base/text.h"
#include "common/wheel/gpu_arch.h"
#include "server/scheduler/device_memory.h"
#include "server/scheduler/pod_fit.h"
#include "server/scheduler/pools.h"

namespace buildml::server {
namespace {

std::string DescribeDevices(const v1::AcceleratorRequest& request) {
  std::string text = Count(request.count(), absl::StrCat(request.kind(), " device"));
  if (!request.archs().empty()) {
    absl::StrAppend(&text, " (", absl::StrJoin(request.archs(), " or "), ")");
  }
  if (request.min_memory_bytes() > 0) {
    absl::StrAppend(&text, " with ", FormatBytes(Bytes(request.min_memory_bytes())));
  }
  return text;
}

// Whether DeviceSuits must say the same of both devices, whatever the request.
bool AreAlike(const v1::Device& a, const v1::Device& b) {
  return a.memory_bytes() == b.memory_bytes() && a.kind() == b.kind() && a.arch() == b.arch() &&
         a.model() == b.model() && a.driver_version() == b.driver_version() &&
         IsMigInstance(a) == IsMigInstance(b);
}

// Most hosts have devices of one sort, so each run of like devices is judged once.
std::vector<const v1::Device*> Suiting(const std::vector<const v1::Device*>& candidates,
                                       const v1::AcceleratorRequest& request) {
  std::vector<const v1::Device*> devices;
  const v1::Device* judged = nullptr;
  bool suits = false;
  for (const v1::Device* device : candidates) {
    if (judged == nullptr || !AreAlike(*judged, *device)) {
      judged = device;
      suits = DeviceSuits(*device, request);
    }
    if (suits) devices.push_back(device);
  }
  return devices;
}

std::vector<const v1::Device*> Suiting(const FreeResources& available,
                                       const HostRequirements& need) {
  std::vector<const v1::Device*> devices =
      Suiting(available.devices, need.requirements.accelerator());
  std::erase_if(devices, [&need](const v1::Device* device) {
    return need.container && !device->container_problem().empty();
  });
  return devices;
}

int Parallelism(const SizedRequest& sized, Bytes host_memory) {
  if (sized.sizing.memory_per_job == Bytes()) return 0;
  const v1::Requirements& asked = sized.need.requirements;
  const int64_t memory = asked.memory_bytes() > 0 ? asked.memory_bytes() : host_memory.count();
  int64_t jobs = std::min(asked.millicpus() / 1000, memory / sized.sizing.memory_per_job.count());
  if (sized.sizing.parallelism_cap > 0)
    jobs = std::min<int64_t>(jobs, sized.sizing.parallelism_cap);
  return static_cast<int>(std::max<int64_t>(jobs, 1));
}

CpuMemory ShareOf(const v1::Grant& grant) {
  return {grant.millicpus(), Bytes(grant.memory_bytes())};
}

void Add(CpuMemory& to, const CpuMemory& amount, int sign) {
  to.millicpus += sign * amount.millicpus;
  to.memory += Bytes(sign * amount.memory.count());
}

void LowerTo(CpuMemory& share, const CpuMemory& most) {
  share.millicpus = std::min(share.millicpus, most.millicpus);
  share.memory = std::min(share.memory, most.memory);
}

// Whether `free` is too little for `wanted`. A negative `free`, on an overcommitted host, counts as
// zero, so that a job that wants none still fits.
bool Lacks(Bytes wanted, Bytes free) { return wanted > std::max(free, Bytes()); }

bool IsOfRequestedSort(const v1::Device& device, const v1::AcceleratorRequest& request) {
  return device.kind() == request.kind() &&
         (device.memory_bytes() >= request.min_memory_bytes() ||
          AdvertisedMemory(device) >= Bytes(request.min_memory_bytes())) &&
         (request.archs().empty() || absl::c_linear_search(request.archs(), device.arch()));
}

// MIG instances serve only jobs with one device. Before driver 570 a process sees only one of them,
// and NCCL does not join them with any driver.
bool IsBarredInstance(const v1::Device& device, const v1::AcceleratorRequest& request) {
  return request.count() > 1 && IsMigInstance(device) && IsOfRequestedSort(device, request);
}

bool MatchesRequest(const v1::Device& device, const v1::AcceleratorRequest& request) {
  return IsOfRequestedSort(device, request) && !IsBarredInstance(device, request);
}

// The end of a message that counts the devices that match, if it leaves out MIG instances.
std::string NoteOnInstances(const v1::Host& host, const v1::AcceleratorRequest& request) {
  const auto is_barred = [&request](const v1::Device& d) { return IsBarredInstance(d, request); };
  if (absl::c_none_of(host.devices(), is_barred)) return "";
  return absl::StrCat(", not counting MIG instances", host.has_cluster() ? " or time slices" : "",
                      ", which serve only jobs with one device");
}

// The first of the request's wheels that the device cannot run, or null. A device of unknown
// architecture is taken to run them all.
const v1::WheelCode* UnrunnableWheel(const v1::Device& device,
                                     const v1::AcceleratorRequest& request) {
  if (device.arch().empty()) return nullptr;
  for (const v1::WheelCode& wheel : request.wheels()) {
    if (!wheel.gpu_code().empty() && !wheel::CanRunAny(device.arch(), wheel.gpu_code())) {
      return &wheel;
    }
  }
  return nullptr;
}

std::string WhyDevicesAreUnfit(const v1::AcceleratorRequest& request, const v1::Host& host) {
  std::vector<const v1::Device*> matching;
  for (const v1::Device& device : host.devices()) {
    if (MatchesRequest(device, request)) matching.push_back(&device);
  }
  if (std::ssize(matching) < request.count()) {
    return absl::StrCat("the job needs ", DescribeDevices(request), " and the host has ",
                        matching.empty() ? "none" : absl::StrCat(matching.size()),
                        NoteOnInstances(host, request));
  }
  const std::vector<const v1::Device*> suiting = Suiting(matching, request);
  if (std::ssize(suiting) >= request.count()) return "";
  const v1::Device& device = **std::ranges::mismatch(matching, suiting).in1;
  const v1::WheelCode* const wheel = UnrunnableWheel(device, request);
  if (wheel == nullptr) return DescribeDriverFit(device, request);
  return absl::StrCat(wheel->file_name(), " has code for ", absl::StrJoin(wheel->gpu_code(), ", "),
                      ", which the host's ", device.arch(), " cannot run");
}

// Of the host's devices that suit `request`, the one whose driver does worst. Null if none suit.
const v1::Device* WorstByDriver(const v1::Host& host, const v1::AcceleratorRequest& request) {
  const v1::Device* worst = nullptr;
  for (const v1::Device& device : host.devices()) {
    if ((worst != nullptr && AreAlike(*worst, device)) || !DeviceSuits(device, request)) continue;
    if (worst == nullptr || JudgeDriver(device, request) > JudgeDriver(*worst, request)) {
      worst = &device;
    }
  }
  return worst;
}

// Whether the job uses something that an agent without Host.runs_steps would pass over in silence.
bool NeedsRunsSteps(const v1::JobSpec& spec) {
  return !spec.steps().empty() || !spec.optional_outputs().empty() ||
         !spec.junit_reports().empty() ||
         absl::StrContains(spec.finally_script(), "BUILDML_RESULT") ||
         absl::StrContains(spec.script(), "BUILDML_SUMMARY") ||
         absl::StrContains(spec.finally_script(), "BUILDML_SUMMARY");
}

}  // namespace

HostRequirements HostRequirements::Of(const v1::JobSpec& spec) {
  HostRequirements need = {.requirements = spec.requirements(),
                           .container = spec.has_image() || spec.has_bake(),
                           .bake = spec.has_bake(),
                           .engine = spec.engine(),
                           .local_image = spec.image().local_id(),
                           .compiler_cache = spec.compile().verify_share() > 0,
                           .steps = NeedsRunsSteps(spec)};
  need.volumes.assign(spec.container().volumes().begin(), spec.container().volumes().end());
  need.kernel_options = spec.container().host_ipc() || !spec.container().ulimits().empty() ||
                        !spec.container().capabilities().empty();
  need.id_tokens = !spec.id_tokens().empty();
  need.not_in_pod = WhyNotInPod(spec);
  need.capabilities.assign(spec.container().capabilities().begin(),
                           spec.container().capabilities().end());
  need.exact_source = absl::c_any_of(spec.checkouts(), [](const v1::Checkout& checkout) {
    return !checkout.verbatim_tree().empty() || !checkout.attributes_digest().empty();
  });
  // Confines a fork's job to the pool for forks and keeps other jobs out of it, whatever the
  // planner or the repository's settings say, so that the two never share a host.
  if (IsForkScope(spec.scope())) {
    need.requirements.clear_pools();
    need.requirements.add_pools(kForkPool);
  } else {
    need.barred_from_forks = absl::c_linear_search(need.requirements.pools(), kForkPool);
  }
  return need;
}

std::string HostRequirements::Signature() const {
  std::string text =
      absl::StrCat(requirements.arch(), " ", requirements.millicpus(), " ",
                   requirements.memory_bytes(), " ", requirements.disk_bytes(), " ", container,
                   bake, " ", local_image, " ", requirements.accelerator().SerializeAsString());
  const std::map<std::string, std::string> labels(requirements.labels().begin(),
                                                  requirements.labels().end());
  for (const auto& [name, value] : labels) {
    absl::StrAppend(&text, " ", name.size(), ":", name, value.size(), ":", value);
  }
  for (const std::string& pool : requirements.pools()) {
    absl::StrAppend(&text, " in ", pool.size(), ":", pool);
  }
  for (const std::string& pool : requirements.barred_pools()) {
    absl::StrAppend(&text, " not in ", pool.size(), ":", pool);
  }
  for (const v1::Volume& volume : volumes) {
    absl::StrAppend(&text, volume.writable() ? " writes " : " reads ", volume.source().size(), ":",
                    volume.source());
  }
  if (engine) text += " engine";
  if (exact_source) text += " exact";
  if (compiler_cache) text += " compiles";
  if (steps) text += " steps";
  if (kernel_options) text += " kernel";
  if (id_tokens) text += " tokens";
  if (requirements.helper_logins()) text += " logins";
  if (barred_from_forks) text += " barred";
  if (!not_in_pod.empty()) absl::StrAppend(&text, " no pod ", not_in_pod.size(), ":", not_in_pod);
  for (const std::string& capability : capabilities) absl::StrAppend(&text, " adds ", capability);
  return text;
}

FreeResources FreeResources::Of(const v1::Host& host) {
  FreeResources available = {.free = {host.millicpus(), Bytes(host.memory_bytes())},
                             .disk = Bytes(host.disk_bytes())};
  if (host.has_cluster()) {
    const v1::PodResources& overhead = host.cluster().pod_overhead();
    available.overhead = {overhead.millicpus(), Bytes(overhead.memory_bytes())};
    available.disk_overhead = Bytes(overhead.disk_bytes());
  }
  for (const v1::Device& device : host.devices()) {
    if (device.problem().empty()) available.devices.push_back(&device);
  }
  return available;
}

bool FreeResources::Has(const v1::Grant& grant) const {
  const auto is_free = [this](const std::string& id) {
    return absl::c_any_of(devices, [&id](const v1::Device* device) { return device->id() == id; });
  };
  return grant.millicpus() <= free.millicpus && !Lacks(Bytes(grant.memory_bytes()), free.memory) &&
         !Lacks(Bytes(grant.disk_bytes()), disk) && absl::c_all_of(grant.device_ids(), is_free);
}

bool FreeResources::HasPlaceForPod() const {
  return pods > 0 && (overhead.memory == Bytes() || free.memory >= Bytes());
}

void FreeResources::Take(const v1::Grant& grant) {
  Add(free, ShareOf(grant), -1);
  Add(free, overhead, -1);
  disk -= Bytes(grant.disk_bytes()) + disk_overhead;
  --pods;
  if (grant.device_ids().empty()) Add(used_by_cpu_jobs, ShareOf(grant), 1);
  std::erase_if(devices, [&grant](const v1::Device* device) {
    return absl::c_linear_search(grant.device_ids(), device->id());
  });
}

void FreeResources::Give(const v1::Grant& grant, const v1::Host& host) {
  Add(free, ShareOf(grant), 1);
  Add(free, overhead, 1);
  disk += Bytes(grant.disk_bytes()) + disk_overhead;
  ++pods;
  if (grant.device_ids().empty()) Add(used_by_cpu_jobs, ShareOf(grant), -1);
  for (const v1::Device& device : host.devices()) {
    if (device.problem().empty() && absl::c_linear_search(grant.device_ids(), device.id())) {
      devices.insert(devices.begin(), &device);
    }
  }
}

void FreeResources::Intersect(const FreeResources& other) {
  LowerTo(free, other.free);
  disk = std::min(disk, other.disk);
  pods = std::min(pods, other.pods);
  std::erase_if(devices, [&other](const v1::Device* device) {
    return !absl::c_linear_search(other.devices, device);
  });
}

void FreeResources::LimitCpuJobs(const CpuMemory& allowance) {
  LowerTo(free, {allowance.millicpus - used_by_cpu_jobs.millicpus,
                 allowance.memory - used_by_cpu_jobs.memory});
}

bool DeviceSuits(const v1::Device& device, const v1::AcceleratorRequest& request) {
  return MatchesRequest(device, request) && UnrunnableWheel(device, request) == nullptr &&
         JudgeDriver(device, request) != DriverFit::kUnmet;
}

DriverFit DriverFitOf(const v1::Host& host, const v1::AcceleratorRequest& request) {
  const v1::Device* const device = WorstByDriver(host, request);
  return device == nullptr ? DriverFit::kUnmet : JudgeDriver(*device, request);
}

std::string DescribeDriverFitOf(const v1::Host& host, const v1::AcceleratorRequest& request) {
  const v1::Device* const device = WorstByDriver(host, request);
  return device == nullptr ? "" : DescribeDriverFit(*device, request);
}

bool IsLargeEnough(const v1::Host& host, const v1::Requirements& asked) {
  return asked.millicpus() <= host.millicpus() && asked.memory_bytes() <= host.memory_bytes() &&
         asked.disk_bytes() <= host.disk_bytes();
}

std::string WhyPoolIsUnfit(const HostRequirements& need, const v1::Host& host) {
  const auto& pools = need.requirements.pools();
  const std::string pool = PoolOf(host);
  if (pool == kForkPool && (need.barred_from_forks || !absl::c_linear_search(pools, pool))) {
    return absl::StrCat("the host is in the pool \"", pool, "\", which takes only forks' jobs");
  }
  if (absl::c_linear_search(need.requirements.barred_pools(), pool)) {
    return absl::StrCat("the host is in the pool \"", pool,
                        "\", which another repository keeps for its protected runs");
  }
  if (pools.empty() || absl::c_linear_search(pools, pool)) return "";
  return absl::StrCat("the job runs only in the pool \"", absl::StrJoin(pools, "\" or \""),
                      "\" and the host is in \"", pool, "\"");
}

std::string WhyUnfit(const HostRequirements& need, const v1::Host& host) {
  const v1::Requirements& asked = need.requirements;
  const auto short_of = [](const std::string& wanted, const std::string& had) {
    return absl::StrCat("the job needs ", wanted, " and the host has ", had);
  };
  if (std::string why_unfit = WhyPoolIsUnfit(need, host); !why_unfit.empty()) return why_unfit;
  if (host.has_cluster() && !need.not_in_pod.empty()) return need.not_in_pod;
  if (asked.arch() != host.arch()) {
    return absl::StrCat("the job needs ", asked.arch(), " and the host is ", host.arch());
  }
  if (need.wants_devices()) {
    if (std::string why_unfit = WhyDevicesAreUnfit(asked.accelerator(), host); !why_unfit.empty())
      return why_unfit;
  }
  std::vector<std::string> missing_labels;
  for (const auto& [name, value] : asked.labels()) {
    const auto found = host.labels().find(name);
    if (found == host.labels().end() || found->second != value) {
      missing_labels.push_back(absl::StrCat(name, "=", value));
    }
  }
  if (!missing_labels.empty()) {
    return absl::StrCat("the host lacks the label ", *absl::c_min_element(missing_labels));
  }
  for (const v1::Volume& volume : need.volumes) {
    if (std::string why = WhyVolumeIsRefused(volume, host.volumes()); !why.empty()) return why;
  }
  if (host.has_cluster()) {
    if (std::string why = WhyPodIsUnfit(need, host); !why.empty()) return why;
  }
  if (need.exact_source && !host.writes_exact_source()) {
    return "the job has Git LFS or converted files, and the host's agent must be upgraded for "
           "those";
  }
  if (need.compiler_cache && !host.caches_compiles()) {
    return "the job has compile.verify, and the host's agent has no compiler cache";
  }
  if (need.steps && !host.runs_steps()) {
    return "the job uses steps, reports, optional outputs, $BUILDML_RESULT or $BUILDML_SUMMARY, "
           "and the host's agent must be upgraded for those";
  }
  if (need.kernel_options && !host.sets_kernel_options()) {
    return "the job has container.ipc, ulimits or capabilities, and the host's agent must be "
           "upgraded for those";
  }
  if (need.id_tokens && !host.serves_id_tokens()) {
    return "the job has id_tokens, and the host's agent must be upgraded for those";
  }
  if (asked.helper_logins() && !host.asks_for_logins()) {
    return "the job's registry login comes from a credential helper, and the host's agent must be "
           "upgraded for that";
  }
  if (need.bake && !host.can_bake()) return "the job bakes, and the host lacks Docker with buildx";
  if (need.wants_engine() && host.engine().empty()) return "the host has no container engine";
  if (!need.container && !host.allows_host_jobs()) {
    return "the job has no image and the agent was not started with --allow-host-jobs";
  }
  if (asked.millicpus() > host.millicpus()) {
    return short_of(FormatMillicpus(asked.millicpus()) + " CPUs",
                    FormatMillicpus(host.millicpus()));
  }
  if (asked.memory_bytes() > host.memory_bytes()) {
    return short_of(FormatBytes(Bytes(asked.memory_bytes())) + " of memory",
                    FormatBytes(Bytes(host.memory_bytes())));
  }
  if (asked.disk_bytes() > host.disk_bytes()) {
    return short_of(FormatBytes(Bytes(asked.disk_bytes())) + " of disk",
                    FormatBytes(Bytes(host.disk_bytes())));
  }
  return "";
}

Bytes MemoryToSetAside(const SizedRequest& sized, Bytes host_memory) {
  const Bytes limit(sized.need.requirements.memory_bytes());
  if (limit > Bytes()) return limit;
  const Bytes for_parallelism(sized.sizing.memory_per_job.count() *
                              Parallelism(sized, host_memory));
  return std::min(std::max(sized.sizing.memory_estimate, for_parallelism), host_memory);
}

Bytes MemoryToSetAside(const SizedRequest& sized, const v1::Host& host) {
  const Bytes most = MostMemoryOn(host);
  const Bytes memory = MemoryToSetAside(sized, most);
  if (!host.has_cluster() || sized.need.requirements.memory_bytes() > 0) return memory;
  return std::max(memory, std::min(Bytes(host.cluster().default_memory_bytes()), most));
}

std::optional<v1::Grant> TryGrant(const SizedRequest& sized, const v1::Host& host,
                                  const FreeResources& available) {
  const v1::Requirements& asked = sized.need.requirements;
  const Bytes memory = MemoryToSetAside(sized, host);
  if (asked.millicpus() > available.free.millicpus || Lacks(memory, available.free.memory) ||
      Lacks(Bytes(asked.disk_bytes()), available.disk) || !available.HasPlaceForPod()) {
    return std::nullopt;
  }
  std::vector<const v1::Device*> devices;
  if (asked.has_accelerator()) devices = Suiting(available, sized.need);
  if (std::ssize(devices) < asked.accelerator().count()) return std::nullopt;
  // Grants the devices with the least memory that will do, leaving the large ones to the jobs that
  // need them.
  absl::c_stable_sort(devices, [](const v1::Device* a, const v1::Device* b) {
    return a->memory_bytes() < b->memory_bytes();
  });
  v1::Grant grant;
  for (int i = 0; i < asked.accelerator().count(); ++i) grant.add_device_ids(devices[i]->id());
  grant.set_millicpus(asked.millicpus());
  grant.set_memory_bytes(memory.count());
  grant.set_memory_limit_bytes(asked.memory_bytes());
  grant.set_disk_bytes(asked.disk_bytes());
  grant.set_parallelism(Parallelism(sized, MostMemoryOn(host)));
  if (host.has_cluster()) {
    grant.mutable_pod()->set_group(host.cluster().groups(0).name());
    if (!grant.device_ids().empty()) {
      grant.mutable_pod()->set_device_resource(devices.front()->resource());
    }
  }
  return grant;
}

std::string Shortfall(const SizedRequest& sized, const v1::Host& host,
                      const FreeResources& available) {
  const v1::Requirements& asked = sized.need.requirements;
  std::vector<std::string> lacks;
  const auto add = [&lacks](const std::string& wanted, const std::string& free) {
    lacks.push_back(absl::StrCat(wanted, " (", free, " free)"));
  };
  if (const int64_t free = std::ssize(Suiting(available, sized.need));
      free < asked.accelerator().count()) {
    lacks.push_back(absl::StrCat(DescribeDevices(asked.accelerator()), " (", free, " free",
                                 NoteOnInstances(host, asked.accelerator()), ")"));
  }
  if (asked.millicpus() > available.free.millicpus) {
    add(FormatMillicpus(asked.millicpus()) + (asked.millicpus() == 1000 ? " CPU" : " CPUs"),
        FormatMillicpus(std::max<int64_t>(available.free.millicpus, 0)));
  }
  if (const Bytes memory = MemoryToSetAside(sized, host); Lacks(memory, available.free.memory)) {
    add(FormatBytes(memory) + " of memory", FormatBytes(std::max(available.free.memory, Bytes())));
  }
  if (Lacks(Bytes(asked.disk_bytes()), available.disk)) {
    add(FormatBytes(Bytes(asked.disk_bytes())) + " of disk",
        FormatBytes(std::max(available.disk, Bytes())));
  }
  if (lacks.empty() && !available.HasPlaceForPod()) return "it has no room for another Pod";
  return lacks.empty() ? "" : absl::StrCat("the job needs ", absl::StrJoin(lacks, ", "));
}

}  // namespace buildml::server
