#include "agent/cluster/manifest/node_devices.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/host/accelerators.h"
#include "common/base/units.h"

namespace buildml::agent {
namespace {

constexpr char kNvidiaResource[] = "nvidia.com/gpu";
constexpr char kMigResourcePrefix[] = "nvidia.com/mig-";
// NVIDIA's device plugin adds this to a shared resource's name, with `renameByDefault`.
constexpr char kSharedSuffix[] = ".shared";
constexpr char kAmdResource[] = "amd.com/gpu";
constexpr char kTpuResource[] = "google.com/tpu";

// Those of NVIDIA's GPU Feature Discovery.
constexpr char kNvidiaProduct[] = "nvidia.com/gpu.product";
constexpr char kNvidiaMemory[] = "nvidia.com/gpu.memory";
constexpr char kNvidiaMajor[] = "nvidia.com/gpu.compute.major";
constexpr char kNvidiaMinor[] = "nvidia.com/gpu.compute.minor";
constexpr char kNvidiaReplicas[] = "nvidia.com/gpu.replicas";
constexpr char kNvidiaSharing[] = "nvidia.com/gpu.sharing-strategy";
constexpr char kNvidiaDriver[] = "nvidia.com/cuda.driver-version.full";
constexpr std::array kOldNvidiaDriver = {
    "nvidia.com/cuda.driver.major", "nvidia.com/cuda.driver.minor", "nvidia.com/cuda.driver.rev"};
// Those of AMD's node labeller, which also writes each with "beta." before it.
constexpr char kAmdDeviceId[] = "amd.com/gpu.device-id";
constexpr char kAmdProduct[] = "amd.com/gpu.product-name";
constexpr char kAmdMemory[] = "amd.com/gpu.vram";
// Those of GKE.
constexpr char kGkeGpu[] = "cloud.google.com/gke-accelerator";
constexpr char kGkeMigProfile[] = "cloud.google.com/gke-gpu-partition-size";
constexpr char kGkeSharing[] = "cloud.google.com/gke-gpu-sharing-strategy";
constexpr char kGkeReplicas[] = "cloud.google.com/gke-max-shared-clients-per-gpu";
constexpr char kGkeTpu[] = "cloud.google.com/gke-tpu-accelerator";
constexpr char kGkeTopology[] = "cloud.google.com/gke-tpu-topology";

constexpr auto kDeviceLabels = std::to_array<absl::string_view>(
    {kNvidiaProduct, kNvidiaMemory, kNvidiaMajor, kNvidiaMinor, kNvidiaReplicas, kNvidiaSharing,
     kNvidiaDriver, kOldNvidiaDriver[0], kOldNvidiaDriver[1], kOldNvidiaDriver[2], kAmdDeviceId,
     kAmdProduct, kAmdMemory, kGkeGpu, kGkeMigProfile, kGkeSharing, kGkeReplicas, kGkeTpu,
     kGkeTopology});

struct GkeAccelerator {
  absl::string_view name;
  const char* arch;
  Bytes memory;
};

constexpr auto kGkeAccelerators = std::to_array<GkeAccelerator>({
    {"nvidia-tesla-p100", "sm_60", GiB(16)},
    {"nvidia-tesla-p4", "sm_61", GiB(8)},
    {"nvidia-tesla-v100", "sm_70", GiB(16)},
    {"nvidia-tesla-t4", "sm_75", GiB(16)},
    {"nvidia-tesla-a100", "sm_80", GiB(40)},
    {"nvidia-a100-80gb", "sm_80", GiB(80)},
    {"nvidia-l4", "sm_89", GiB(24)},
    {"nvidia-h100-80gb", "sm_90", GiB(80)},
    {"nvidia-h100-mega-80gb", "sm_90", GiB(80)},
    {"nvidia-h200-141gb", "sm_90", GiB(141)},
    {"nvidia-b200", "sm_100", GiB(180)},
    {"nvidia-gb200", "sm_100", GiB(186)},
    {"nvidia-gb300", "sm_103", GiB(288)},
    {"nvidia-rtx-pro-6000", "sm_120", GiB(96)},
    {"tpu-v3-device", "v3", GiB(32)},
    {"tpu-v3-slice", "v3", GiB(32)},
    {"tpu-v4-podslice", "v4", GiB(32)},
    {"tpu-v5-lite-device", "v5e", GiB(16)},
    {"tpu-v5-lite-podslice", "v5e", GiB(16)},
    {"tpu-v5p-slice", "v5p", GiB(95)},
    {"tpu-v6e-slice", "v6e", GiB(32)},
    {"tpu7x", "7x", GiB(192)},
});

// AMD's labeller gives no architecture, so it is looked up by the PCI id.
struct AmdArchitecture {
  const char* arch;
  absl::string_view device_ids;
};

constexpr auto kAmdArchitectures = std::to_array<AmdArchitecture>({
    {"gfx908", "738c 738e"},
    {"gfx90a", "7408 740c 740f 7410"},
    {"gfx942", "74a0 74a1 74a2 74a5 74a8 74a9 74b5 74b6 74b9 74bc 74bd"},
    {"gfx950", "75a0 75a3 75b0 75b3"},
    {"gfx1030", "73a1 73a2 73a3 73a5 73ab 73ae 73af 73bf"},
    {"gfx1100", "7448 7449 744a 744b 744c 745e"},
    {"gfx1101", "7460 7461 7470 747e"},
    {"gfx1200", "7590"},
    {"gfx1201", "7550 7551"},
});

// Zero unless `text` is a positive number.
int64_t LabelNumber(absl::string_view text) {
  int32_t number = 0;
  return absl::SimpleAtoi(text, &number) ? std::max(number, 0) : 0;
}

// The memory that a profile such as "1g.10gb" or "1c.3g.40gb.me" names.
Bytes MemoryOfMigProfile(absl::string_view profile) {
  for (absl::string_view part : absl::StrSplit(profile, absl::ByAnyChar(".-"))) {
    if (absl::ConsumeSuffix(&part, "gb")) return GiB(LabelNumber(part));
  }
  return {};
}

void DescribeGkeAccelerator(const std::string& name, v1::Device& device) {
  device.set_model(name);
  // A virtual workstation is the same GPU with another licence.
  const auto* const known =
      std::ranges::find(kGkeAccelerators, absl::StripSuffix(name, "-vws"), &GkeAccelerator::name);
  if (known == kGkeAccelerators.end()) return;
  device.set_arch(known->arch);
  device.set_memory_bytes(known->memory.count());
}

std::string NvidiaDriverOf(const LabelMap& labels) {
  std::string version = LabelOf(labels, kNvidiaDriver);
  if (version.empty()) {
    for (const char* key : kOldNvidiaDriver) {
      const std::string part = LabelOf(labels, key);
      if (!part.empty()) absl::StrAppend(&version, version.empty() ? "" : ".", part);
    }
  }
  return IsDriverVersionText(version) ? version : "";
}

// The profile of the resource's MIG instances. Empty for whole GPUs.
std::string MigProfileOf(absl::string_view resource, const LabelMap& labels) {
  // The strategy "mixed" has a resource for each profile.
  absl::ConsumeSuffix(&resource, kSharedSuffix);
  if (absl::ConsumePrefix(&resource, kMigResourcePrefix)) return std::string(resource);
  // The strategy "single" has it in the product, as in "A100-SXM4-40GB-MIG-1g.5gb-SHARED".
  const std::pair<std::string, std::string> product =
      absl::StrSplit(LabelOf(labels, kNvidiaProduct), absl::MaxSplits("-MIG-", 1));
  if (product.second.empty()) return LabelOf(labels, kGkeMigProfile);
  return std::string(absl::StripSuffix(product.second, "-SHARED"));
}

void DescribeNvidiaGpu(const LabelMap& labels, const Amounts& capacity, v1::Device& device) {
  DescribeGkeAccelerator(LabelOf(labels, kGkeGpu), device);
  const std::string product = LabelOf(labels, kNvidiaProduct);
  if (!product.empty()) {
    const absl::string_view whole = absl::StripSuffix(product, "-SHARED");
    device.set_model(absl::StrReplaceAll(whole.substr(0, whole.find("-MIG-")), {{"-", " "}}));
  }
  if (const int64_t major = LabelNumber(LabelOf(labels, kNvidiaMajor)); major > 0) {
    device.set_arch(absl::StrCat("sm_", major, LabelNumber(LabelOf(labels, kNvidiaMinor))));
  }
  if (const int64_t mebibytes = LabelNumber(LabelOf(labels, kNvidiaMemory)); mebibytes > 0) {
    device.set_memory_bytes(MiB(mebibytes).count());
  }
  device.set_driver_version(NvidiaDriverOf(labels));

  const std::string& resource = device.resource();
  const std::string profile = MigProfileOf(resource, labels);
  if (!profile.empty()) {
    absl::StrAppend(device.mutable_model(), device.model().empty() ? "" : " ", "MIG ", profile);
    device.set_memory_bytes(MemoryOfMigProfile(profile).count());
    device.set_slice(true);
  }
  if (resource.starts_with(kMigResourcePrefix)) return;

  const int64_t replicas = std::max(LabelNumber(LabelOf(labels, kNvidiaReplicas)),
                                    LabelNumber(LabelOf(labels, kGkeReplicas)));
  // Where shared GPUs are renamed, those under the plain name are not shared.
  const bool is_shared = resource.ends_with(kSharedSuffix) ||
                         (replicas > 1 && AmountOf(capacity, resource + kSharedSuffix) == 0);
  if (!is_shared) return;
  device.set_slice(true);
  // MPS holds each client to its part of the memory. Time-slicing holds them to nothing.
  if (replicas > 1 &&
      (LabelOf(labels, kNvidiaSharing) == "mps" || LabelOf(labels, kGkeSharing) == "mps")) {
    device.set_memory_bytes(device.memory_bytes() / replicas);
  }
}

void DescribeAmdGpu(const LabelMap& labels, v1::Device& device) {
  const auto label = [&labels](const std::string& key) {
    return LabelOf(labels, labels.contains(key) ? key : "beta." + key);
  };
  device.set_model(absl::StrReplaceAll(label(kAmdProduct), {{"_", " "}}));
  device.set_memory_bytes(GiB(LabelNumber(absl::StripSuffix(label(kAmdMemory), "G"))).count());
  const std::string device_id = label(kAmdDeviceId);
  for (const AmdArchitecture& known : kAmdArchitectures) {
    for (const absl::string_view id : absl::StrSplit(known.device_ids, ' ')) {
      if (id == device_id) device.set_arch(known.arch);
    }
  }
}

}  // namespace

std::string KindOfResource(const std::string& resource) {
  if (absl::StripSuffix(resource, kSharedSuffix) == kNvidiaResource ||
      resource.starts_with(kMigResourcePrefix)) {
    return kCuda;
  }
  // AMD's naming strategy "mixed" names partitions after their mode, as in "amd.com/cpx_nps4".
  if (resource == kAmdResource ||
      (resource.starts_with("amd.com/") && absl::StrContains(resource, "px_nps"))) {
    return kRocm;
  }
  return resource == kTpuResource ? kTpu : "";
}

std::string UsualResourceOf(const std::string& kind) {
  if (kind == kCuda) return kNvidiaResource;
  if (kind == kRocm) return kAmdResource;
  return kind == kTpu ? kTpuResource : "";
}

bool DescribesDevices(const std::string& label) {
  return std::ranges::count(kDeviceLabels, absl::StripPrefix(label, "beta.")) > 0;
}

std::vector<DeviceSet> FindDevices(const LabelMap& labels, const Amounts& capacity) {
  std::vector<DeviceSet> sets;
  for (const auto& [resource, count] : capacity) {
    const std::string kind = KindOfResource(resource);
    // A resource that a plugin has withdrawn stays on the node, with a capacity of zero.
    if (kind.empty() || count == 0) continue;
    DeviceSet& set = sets.emplace_back();
    set.count = std::min<int64_t>(count, kMostDevicesOfResource);
    set.device.set_kind(kind);
    set.device.set_resource(resource);
    if (kind == kCuda) DescribeNvidiaGpu(labels, capacity, set.device);
    if (kind == kRocm) DescribeAmdGpu(labels, set.device);
    if (kind == kTpu) DescribeGkeAccelerator(LabelOf(labels, kGkeTpu), set.device);
  }
  return sets;
}

bool IsInMultiHostSlice(const LabelMap& labels, const Amounts& capacity) {
  const int64_t own_chips = AmountOf(capacity, kTpuResource);
  int64_t chips = 1;
  for (const absl::string_view side : absl::StrSplit(LabelOf(labels, kGkeTopology), 'x')) {
    chips = std::min<int64_t>(chips * LabelNumber(side), INT32_MAX);
  }
  return own_chips > 0 && chips > own_chips;
}

}  // namespace buildml::agent
