#include <array>

#include "absl/strings/str_cat.h"
#include "agent/host/accelerators.h"
#include "agent/host/system_files.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

struct Generation {
  const char* arch;
  absl::string_view pci_device;
  // Empty matches any subsystem.
  absl::string_view pci_subsystem;
  Bytes chip_memory;
  bool vfio;
};

constexpr char kGoogleVendor[] = "0x1ae0";
constexpr std::array<Generation, 7> kGenerations = {{{"v2", "0x0027", "0x004e", GiB(16), false},
                                                     {"v3", "0x0027", "0x004f", GiB(32), false},
                                                     {"v4", "0x005e", "", GiB(32), false},
                                                     {"v5p", "0x0062", "", GiB(95), true},
                                                     {"v5e", "0x0063", "", GiB(16), true},
                                                     {"v6e", "0x006f", "", GiB(32), true},
                                                     {"7x", "0x0076", "", GiB(192), true}}};

// The TPU generation of the PCI device at `pci`. Null if it is no TPU, like the network cards and
// disks that share the vendor's id.
const Generation* GenerationOf(const Path& pci) {
  if (SystemText(pci / "vendor") != kGoogleVendor) return nullptr;
  const std::string device = SystemText(pci / "device");
  const std::string subsystem = SystemText(pci / "subsystem_device");
  for (const Generation& generation : kGenerations) {
    if (generation.pci_device == device &&
        (generation.pci_subsystem.empty() || generation.pci_subsystem == subsystem)) {
      return &generation;
    }
  }
  return nullptr;
}

v1::Device Chip(const std::string& id, size_t number, const Generation& generation) {
  v1::Device chip;
  chip.set_id(id);
  chip.set_kind(kTpu);
  chip.set_arch(generation.arch);
  chip.set_model(absl::StrCat("TPU ", generation.arch));
  chip.set_memory_bytes(generation.chip_memory.count());
  chip.set_selector(absl::StrCat(number));
  if (generation.vfio) chip.add_nodes("/dev/vfio/vfio");
  return chip;
}

void AddNode(const Path& pci, const Generation& generation, v1::Device& chip) {
  if (!generation.vfio) {
    const std::vector<std::string> names = SystemNames(pci / "accel");
    chip.add_nodes(names.empty() ? absl::StrCat("/dev/accel", chip.selector())
                                 : absl::StrCat("/dev/", Printable(names[0])));
  } else if (const Path group = LinkTarget(pci / "iommu_group"); !group.empty()) {
    chip.add_nodes(absl::StrCat("/dev/vfio/", Printable(group.filename().string())));
  } else {
    chip.set_problem("it has no IOMMU group, so VFIO cannot reach it");
  }
}

}  // namespace

Scan ScanTpu(const Path& system_root) {
  Scan scan = {.absence = "it is no longer on the PCI bus"};
  const Path folder = system_root / "sys/bus/pci/devices";
  for (const std::string& address : SystemNames(folder)) {
    const Generation* generation = GenerationOf(folder / address);
    if (generation == nullptr) continue;
    // The PCI functions of one chip differ only after the dot.
    const std::string id = absl::StrCat("tpu-", Printable(address.substr(0, address.find('.'))));
    if (scan.found.empty() || scan.found.back().card != id) {
      scan.found.push_back({Chip(id, scan.found.size(), *generation), id});
    }
    AddNode(folder / address, *generation, scan.found.back().device);
  }
  return scan;
}

}  // namespace buildml::agent
