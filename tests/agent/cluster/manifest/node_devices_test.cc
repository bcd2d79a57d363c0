#include "agent/cluster/manifest/node_devices.h"

#include "absl/strings/str_cat.h"
#include "tests/agent/cluster/manifest/pool.h"

namespace buildml::agent {
namespace {

// One line for each resource of a node with these labels and resources.
std::string DevicesInWords(LabelMap labels, const LabelMap& resources, const LabelMap& under = {}) {
  labels.insert(under.begin(), under.end());
  const NodeFacts node = ReadNode(TestNode(labels, resources), {});
  std::string words;
  for (const auto& [device, count] : FindDevices(node.labels, node.capacity)) {
    absl::StrAppend(&words, count, " ", device.resource(), " ", device.kind(), " ", device.arch(),
                    " ", device.memory_bytes() >> 20, " [", device.model(), "] ",
                    device.driver_version(), device.slice() ? " slice\n" : "\n");
  }
  return words;
}

const LabelMap kA100Labels = {{"nvidia.com/gpu.product", "A100-SXM4-40GB"},
                              {"nvidia.com/gpu.memory", "40960"},
                              {"nvidia.com/gpu.compute.major", "8"},
                              {"nvidia.com/gpu.compute.minor", "0"},
                              {"nvidia.com/gpu.replicas", "1"},
                              {"nvidia.com/cuda.driver-version.full", "550.107.02"}};

TEST_CASE("NVIDIA's labels describe whole GPUs") {
  CHECK(DevicesInWords(kA100Labels, {{"nvidia.com/gpu", "8"}, {"rdma/hca", "4"}}) ==
        "8 nvidia.com/gpu cuda sm_80 40960 [A100 SXM4 40GB] 550.107.02\n");
  CHECK(DevicesInWords({{"nvidia.com/cuda.driver.major", "535"},
                        {"nvidia.com/cuda.driver.minor", "104"},
                        {"nvidia.com/cuda.driver.rev", "05"}},
                       {{"nvidia.com/gpu", "1"}}) == "1 nvidia.com/gpu cuda  0 [] 535.104.05\n");
  CHECK(DevicesInWords(kA100Labels, {{"nvidia.com/gpu", "0"}}).empty());
  CHECK_THAT(DevicesInWords({}, {{"nvidia.com/gpu", "1025"}}), Has("1024 nvidia.com/gpu"));
}

TEST_CASE("a MIG instance has the memory of its profile, under either strategy") {
  CHECK(DevicesInWords({{"nvidia.com/gpu.product", "A100-SXM4-40GB-MIG-1g.5gb-SHARED"},
                        {"nvidia.com/gpu.memory", "4864"}},
                       {{"nvidia.com/gpu", "56"}}, kA100Labels) ==
        "56 nvidia.com/gpu cuda sm_80 5120 [A100 SXM4 40GB MIG 1g.5gb] 550.107.02 slice\n");
  CHECK(
      DevicesInWords(kA100Labels, {{"nvidia.com/gpu", "1"},
                                   {"nvidia.com/mig-1g.5gb.me", "1"},
                                   {"nvidia.com/mig-3g.20gb.shared", "4"}}) ==
      "1 nvidia.com/gpu cuda sm_80 40960 [A100 SXM4 40GB] 550.107.02\n"
      "1 nvidia.com/mig-1g.5gb.me cuda sm_80 5120 [A100 SXM4 40GB MIG 1g.5gb.me] 550.107.02 slice\n"
      "4 nvidia.com/mig-3g.20gb.shared cuda sm_80 20480 [A100 SXM4 40GB MIG 3g.20gb] 550.107.02 "
      "slice\n");
}

TEST_CASE("a shared GPU is a slice") {
  LabelMap labels = {{"nvidia.com/gpu.replicas", "4"},
                     {"nvidia.com/gpu.sharing-strategy", "time-slicing"}};
  CHECK(DevicesInWords(labels, {{"nvidia.com/gpu", "4"}}, kA100Labels) ==
        "4 nvidia.com/gpu cuda sm_80 40960 [A100 SXM4 40GB] 550.107.02 slice\n");
  labels["nvidia.com/gpu.sharing-strategy"] = "mps";
  CHECK(DevicesInWords(labels, {{"nvidia.com/gpu", "1"}, {"nvidia.com/gpu.shared", "4"}},
                       kA100Labels) ==
        "1 nvidia.com/gpu cuda sm_80 40960 [A100 SXM4 40GB] 550.107.02\n"
        "4 nvidia.com/gpu.shared cuda sm_80 10240 [A100 SXM4 40GB] 550.107.02 slice\n");
}

TEST_CASE("AMD's labels describe GPUs and their partitions") {
  CHECK(DevicesInWords({{"amd.com/gpu.device-id", "74a1"},
                        {"amd.com/gpu.product-name", "AMD_Instinct_MI300X_OAM"},
                        {"amd.com/gpu.vram", "24G"}},
                       {{"amd.com/cpx_nps4", "64"}}) ==
        "64 amd.com/cpx_nps4 rocm gfx942 24576 [AMD Instinct MI300X OAM] \n");
  CHECK(DevicesInWords({{"beta.amd.com/gpu.device-id", "740f"}, {"beta.amd.com/gpu.vram", "64G"}},
                       {{"amd.com/gpu", "2"}}) == "2 amd.com/gpu rocm gfx90a 65536 [] \n");
  CHECK(DevicesInWords({{"amd.com/gpu.device-id", "74"}}, {{"amd.com/gpu", "1"}}) ==
        "1 amd.com/gpu rocm  0 [] \n");
}

TEST_CASE("GKE's labels describe GPUs and TPUs") {
  CHECK(DevicesInWords({{"cloud.google.com/gke-accelerator", "nvidia-a100-80gb"},
                        {"cloud.google.com/gke-gpu-partition-size", "2g.20gb"}},
                       {{"nvidia.com/gpu", "3"}}) ==
        "3 nvidia.com/gpu cuda sm_80 20480 [nvidia-a100-80gb MIG 2g.20gb]  slice\n");
  CHECK(DevicesInWords({{"cloud.google.com/gke-accelerator", "nvidia-l4"},
                        {"cloud.google.com/gke-max-shared-clients-per-gpu", "2"}},
                       {{"nvidia.com/gpu", "2"}}) ==
        "2 nvidia.com/gpu cuda sm_89 24576 [nvidia-l4]  slice\n");
  CHECK(DevicesInWords({{"cloud.google.com/gke-accelerator", "nvidia-l4-vws"}},
                       {{"nvidia.com/gpu", "1"}}) ==
        "1 nvidia.com/gpu cuda sm_89 24576 [nvidia-l4-vws] \n");
  CHECK(DevicesInWords({{"cloud.google.com/gke-tpu-accelerator", "tpu-v5-lite-podslice"}},
                       {{"google.com/tpu", "4"}}) ==
        "4 google.com/tpu tpu v5e 16384 [tpu-v5-lite-podslice] \n");
}

}  // namespace
}  // namespace buildml::agent
