#include "common/wheel/gpu_arch.h"

#include <algorithm>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"

namespace buildml::wheel {
namespace {

// ROCm's portable code, which the driver compiles for whichever GPU it finds.
constexpr char kAmdSpirv[] = "amdgcnspirv";

// A compute capability: "90a" is {90, "a"}.
struct Capability {
  int number = 0;
  // "a" for exactly this version, "f" for its family, or empty.
  absl::string_view suffix;
};

std::optional<Capability> ParseCapability(absl::string_view text) {
  Capability capability;
  if (absl::EndsWith(text, "a") || absl::EndsWith(text, "f")) {
    capability.suffix = text.substr(text.size() - 1);
    text.remove_suffix(1);
  }
  if (text.size() < 2 || text.size() > 3 || text[0] == '0' ||
      !std::all_of(text.begin(), text.end(), absl::ascii_isdigit) ||
      !absl::SimpleAtoi(text, &capability.number)) {
    return std::nullopt;
  }
  return capability;
}

bool AddCudaArch(absl::string_view item, std::set<std::string>& code) {
  const bool with_ptx = absl::ConsumeSuffix(&item, "+ptx");
  const bool only_ptx =
      absl::ConsumePrefix(&item, "compute_") || absl::ConsumeSuffix(&item, "-virtual");
  if (!only_ptx) {
    absl::ConsumeSuffix(&item, "-real");
    if (absl::ConsumePrefix(&item, "sm")) absl::ConsumePrefix(&item, "_");
  }
  std::string digits(item);
  if (const size_t dot = digits.find('.'); dot != std::string::npos) {
    // The minor version is one digit, or "8.10" would pass for sm_810.
    const size_t after = digits.size() - dot - 1;
    if (dot == 0 || after != (absl::ascii_isdigit(digits.back()) ? 1 : 2)) return false;
    digits.erase(dot, 1);
  }
  if (!ParseCapability(digits)) return false;
  if (!only_ptx) code.insert("sm_" + digits);
  if (only_ptx || with_ptx) code.insert("compute_" + digits);
  return true;
}

bool AddRocmArch(absl::string_view item, std::set<std::string>& code) {
  const absl::string_view name = item.substr(0, item.find(':'));
  if (name != kAmdSpirv) {
    absl::string_view number = absl::StripPrefix(name, "gfx");
    const bool generic = absl::ConsumeSuffix(&number, "-generic");
    const auto allowed = [&](char c) { return absl::ascii_isxdigit(c) || (generic && c == '-'); };
    if (number.size() < (generic ? 1 : 3) || number.size() > 4 || !absl::ascii_isdigit(number[0]) ||
        !std::all_of(number.begin(), number.end(), allowed)) {
      return false;
    }
  }
  code.emplace(name);
  return true;
}

bool CudaCanRun(absl::string_view device_arch, absl::string_view code) {
  if (!absl::ConsumePrefix(&device_arch, "sm_")) return false;
  const bool ptx = absl::ConsumePrefix(&code, "compute_");
  const std::optional<Capability> device = ParseCapability(device_arch);
  const std::optional<Capability> built = ParseCapability(absl::StripPrefix(code, "sm_"));
  if (!device || !built || device->number < built->number) return false;
  if (built->suffix == "a") return device->number == built->number;
  return (ptx && built->suffix.empty()) || device->number / 10 == built->number / 10;
}

// The generic target whose code the GPU also runs, or nothing.
absl::string_view GenericTargetOf(absl::string_view arch) {
  constexpr std::pair<const char*, const char*> kFamilies[] = {
      {"gfx908", ""},
      {"gfx90a", ""},
      {"gfx90", "gfx9-generic"},
      {"gfx94", "gfx9-4-generic"},
      {"gfx950", "gfx9-4-generic"},
      {"gfx101", "gfx10-1-generic"},
      {"gfx103", "gfx10-3-generic"},
      {"gfx110", "gfx11-generic"},
      {"gfx115", "gfx11-generic"},
      {"gfx120", "gfx12-generic"},
  };
  for (const auto& [prefix, target] : kFamilies) {
    if (absl::StartsWith(arch, prefix)) return target;
  }
  return "";
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ParseGpuArchs(absl::string_view text) {
  std::set<std::string> code;
  for (const absl::string_view written :
       absl::StrSplit(text, absl::ByAnyChar(";, \t\r\n"), absl::SkipEmpty())) {
    const std::string item = absl::AsciiStrToLower(written);
    if (!(GpuKindOf(item) == "rocm" ? AddRocmArch(item, code) : AddCudaArch(item, code))) {
      return absl::InvalidArgumentError(
          absl::StrCat(Quote(written),
                       " is not a GPU architecture; write it like sm_90a, 8.0, 9.0+PTX or gfx942"));
    }
  }
  return std::vector<std::string>(code.begin(), code.end());
}

absl::string_view GpuKindOf(absl::string_view code) {
  if (absl::StartsWith(code, "sm_") || absl::StartsWith(code, "compute_")) return "cuda";
  return absl::StartsWith(code, "gfx") || code == kAmdSpirv ? "rocm" : "";
}

bool CanRun(absl::string_view device_arch, absl::string_view code) {
  if (GpuKindOf(code) == "cuda") return CudaCanRun(device_arch, code);
  if (GpuKindOf(code) != "rocm" || GpuKindOf(device_arch) != "rocm") return false;
  return code == device_arch || code == kAmdSpirv || code == GenericTargetOf(device_arch);
}

}  // namespace buildml::wheel
