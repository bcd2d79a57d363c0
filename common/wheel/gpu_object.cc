#include "common/wheel/gpu_object.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/wheel/cursor.h"
#include "common/wheel/pattern.h"

namespace buildml::wheel {
namespace {

// Matches the start of a PTX module: .version and then .target, with only comments around them. The
// group is the architecture.
const Pattern kPtxHead(R"((?:\s|//.*\n|/\*(?:[^*]|\*+[^*/])*\*+/)*\.version\s+[\d.]+)"
                       R"((?:\s|//.*\n|/\*(?:[^*]|\*+[^*/])*\*+/)*\.target\s+(?:\w+\s*,\s*)*?)"
                       R"((?:sm|compute)_([1-9]\d\d?[af]?)\b)");

// Whether the section .nv.compat marks the code as for exactly one architecture, as "sm_90a" is.
// Each attribute in it is a format byte, a name byte, and two bytes of value or of the value's
// length.
bool IsMarkedExact(absl::string_view attributes) {
  constexpr uint64_t kFormatWithLength = 4;
  constexpr uint64_t kAcceleratorTarget = 9;
  for (size_t at = 0; Fits(at, 4, attributes.size()); at += 4) {
    const uint64_t value = LoadLittle(attributes, at + 2, 2);
    if (LoadLittle(attributes, at + 1, 1) == kAcceleratorTarget) return value != 0;
    if (LoadLittle(attributes, at, 1) == kFormatWithLength) at += value;
  }
  return false;
}

}  // namespace

std::string CubinArch(uint64_t abi_version, uint64_t flags, absl::string_view attributes,
                      absl::string_view tools) {
  const bool newer = abi_version >= 8;
  const uint64_t number = (newer ? flags >> 8 : flags) & 0xFF;
  const bool exact = (flags & (newer ? 0x8 : 0x800)) != 0 || IsMarkedExact(attributes);
  if (number < 10) return "";
  std::string name = absl::StrCat("sm_", number);
  if (exact) return name + "a";
  // Only the assembler's recorded command line tells code for a family ("sm_100f") from plain code
  // ("sm_100").
  return absl::StrContains(tools, absl::StrCat("-arch ", name, "f")) ? name + "f" : name;
}

std::string PtxArch(absl::string_view head) {
  std::string arch;
  return kPtxHead.MatchesStart(head, &arch) ? "compute_" + arch : "";
}

std::string AmdObjectArch(uint64_t flags) {
  // LLVM's EF_AMDGPU_MACH values.
  constexpr std::pair<uint64_t, const char*> kMachines[] = {
      {0x2a, "803"},         {0x2c, "900"},       {0x2d, "902"},          {0x2e, "904"},
      {0x2f, "906"},         {0x30, "908"},       {0x31, "909"},          {0x32, "90c"},
      {0x33, "1010"},        {0x34, "1011"},      {0x35, "1012"},         {0x36, "1030"},
      {0x37, "1031"},        {0x38, "1032"},      {0x39, "1033"},         {0x3d, "1035"},
      {0x3e, "1034"},        {0x3f, "90a"},       {0x40, "940"},          {0x41, "1100"},
      {0x42, "1013"},        {0x43, "1150"},      {0x44, "1103"},         {0x45, "1036"},
      {0x46, "1101"},        {0x47, "1102"},      {0x48, "1200"},         {0x49, "1250"},
      {0x4a, "1151"},        {0x4b, "941"},       {0x4c, "942"},          {0x4e, "1201"},
      {0x4f, "950"},         {0x51, "9-generic"}, {0x52, "10-1-generic"}, {0x53, "10-3-generic"},
      {0x54, "11-generic"},  {0x55, "1152"},      {0x58, "1153"},         {0x59, "12-generic"},
      {0x5f, "9-4-generic"},
  };
  for (const auto& [machine, name] : kMachines) {
    if (machine == (flags & 0xFF)) return absl::StrCat("gfx", name);
  }
  return "";
}

}  // namespace buildml::wheel
