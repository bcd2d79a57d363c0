#include "common/pipeline/resources.h"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/kernel_options.h"
#include "common/wheel/cuda_version.h"

namespace buildml::pipeline {
namespace {

// The smallest memory limit that Docker and Podman accept.
constexpr Bytes kLeastMemory = MiB(6);
constexpr int kMostDevices = 1024;

absl::StatusOr<std::string> ParseCudaArch(absl::string_view text) {
  const std::string lower = absl::AsciiStrToLower(text);
  absl::string_view rest = lower;
  if (absl::ConsumePrefix(&rest, "sm") || absl::ConsumePrefix(&rest, "compute")) {
    absl::ConsumePrefix(&rest, "_");
  }
  // Drops suffixes such as "+ptx", which choose what a compiler emits and not the device.
  absl::ConsumeSuffix(&rest, "+ptx");
  if (!absl::ConsumeSuffix(&rest, "a")) absl::ConsumeSuffix(&rest, "f");
  std::string digits(rest);
  if (digits.size() > 2 && digits[digits.size() - 2] == '.') digits.erase(digits.size() - 2, 1);
  if (digits.size() < 2 || digits.size() > 3 || !std::ranges::all_of(digits, absl::ascii_isdigit)) {
    return Refuse(text, "is not a CUDA architecture, such as sm_90 or 9.0");
  }
  return "sm_" + digits;
}

absl::StatusOr<std::string> ParseDeviceArch(absl::string_view kind, absl::string_view text) {
  if (kind == "cuda") return ParseCudaArch(text);
  // Drops ROCm's feature suffixes: "gfx90a:xnack-" is a gfx90a.
  std::string arch = absl::AsciiStrToLower(text.substr(0, text.find(':')));
  if (IsPlainName(arch) && absl::StartsWith(arch, kind == "rocm" ? "gfx" : "v")) return arch;
  if (kind == "tpu" && arch == "7x") return arch;
  return Refuse(text, kind == "rocm" ? "is not a ROCm architecture, such as gfx942"
                                     : "is not a TPU generation, such as v5e");
}

std::vector<std::string> ReadDeviceArchs(const Field& field, const std::string& kind) {
  std::vector<std::string> archs;
  for (const Field& item : field.Items()) {
    const std::string text = item.Text().value_or("");
    for (const auto word : absl::StrSplit(text, absl::ByAnyChar(";, "), absl::SkipEmpty())) {
      if (const absl::StatusOr<std::string> arch = ParseDeviceArch(kind, word); arch.ok()) {
        archs.push_back(*arch);
      } else {
        item.Fail(arch.status().message());
      }
    }
  }
  // Order and repeats mean nothing, so they must not change a job's key.
  std::ranges::sort(archs);
  archs.erase(std::unique(archs.begin(), archs.end()), archs.end());
  return archs;
}

// The advice for a `kind` that is a real name and no typing mistake, however near it is to a
// supported one. Empty for any other.
std::string AdviceOnKind(const std::string& kind) {
  const auto is_among = [&kind](std::initializer_list<absl::string_view> names) {
    return std::ranges::find(names, kind) != names.end();
  };
  if (is_among({"cuda", "rocm", "tpu"})) return "";
  if (is_among({"cpu", "none"})) return "for a job with no device, leave \"accelerator\" out";
  if (is_among({"gpu"})) return "write cuda for NVIDIA's GPUs, or rocm for AMD's";
  if (is_among({"nvidia"})) return "write cuda";
  if (is_among({"amd", "hip"})) return "write rocm";
  // The first test is for xpu, hpu, npu, ipu and their like.
  if ((kind.size() == 3 && kind.ends_with("pu")) ||
      is_among({"ascend", "cann", "gaudi", "gcu", "habana", "inferentia", "intel", "maca", "metal",
                "mlu", "mps", "mtia", "musa", "neuron", "opencl", "sycl", "trainium", "vulkan",
                "zluda"})) {
    return "for another device, choose its host with runs_on.labels and pass it in with "
           "container.devices";
  }
  return "";
}

std::string ReadKind(const Field& field) {
  const std::string advice = AdviceOnKind(absl::AsciiStrToLower(field.value().text()));
  if (advice.empty()) return field.OneOf({"cuda", "rocm", "tpu"}).value_or("");
  field.Fail(absl::StrCat(Quote(field.value().text()),
                          " is not supported, only cuda, rocm and tpu are; ", advice));
  return "";
}

absl::StatusOr<std::string> ParseMinDriver(absl::string_view text) {
  std::string lower = absl::AsciiStrToLower(text);
  if (lower == "any") return lower;
  // NVIDIA calls a branch "R550".
  std::string number(absl::StripPrefix(lower, "r"));
  const std::optional<wheel::DottedVersion> version = wheel::DottedVersion::Parse(number);
  if (version && version->parts[0] >= 100 && version->parts[0] < 10'000) return number;
  if (version && version->parts[0] >= 10 && version->parts[0] < 20) {
    return Refuse(text,
                  absl::StrCat("is a version of CUDA, not of the driver; for that CUDA write ",
                               wheel::DriverBranchFor(*version)));
  }
  return Refuse(text, "is not a version of NVIDIA's driver, such as 550 or 550.54.15, or \"any\"");
}

std::optional<Accelerator> ReadAccelerator(const Field& field) {
  if (!field.present()) return std::nullopt;
  const Record record = field.As(kAcceleratorKeys);
  Accelerator accelerator{.kind = ReadKind(record.Required("kind")),
                          .count = record["count"].Int(1, kMostDevices).value_or(1),
                          .min_memory = record["min_memory"].Parse(ParseBytes).value_or(Bytes())};
  if (!accelerator.kind.empty()) {
    accelerator.archs = ReadDeviceArchs(record["arch"], accelerator.kind);
  }
  accelerator.min_driver = record["min_driver"].Parse(ParseMinDriver).value_or("");
  if (!accelerator.min_driver.empty() && !accelerator.kind.empty() && accelerator.kind != "cuda") {
    record["min_driver"].Fail(
        "it is only for the kind cuda; choose other hosts with runs_on.labels");
  }
  return accelerator;
}

std::map<std::string, std::string> ReadLabels(const Field& field) {
  std::map<std::string, std::string> labels;
  const auto add = [&labels](const Field& where, const std::string& key, const std::string& value) {
    if (key.empty() || absl::StrContains(key, '=') || Printable(key + value) != key + value) {
      where.Fail(absl::StrCat(Quote(key), " is not a usable label"));
    } else if (labels.try_emplace(key, value).first->second != value) {
      where.Fail(absl::StrCat(Quote(key), " is given two values"));
    }
  };
  if (field.value().is_map()) {
    for (const Field::Entry& entry : field.Entries()) {
      if (const auto value = entry.field.Text()) add(entry.field, entry.key, *value);
    }
    return labels;
  }
  for (const Field& item : field.Items()) {
    const std::string text = item.value().text();
    if (const size_t equals = text.find('='); equals != std::string::npos) {
      add(item, text.substr(0, equals), text.substr(equals + 1));
    } else {
      item.Expected("KEY=VALUE");
    }
  }
  return labels;
}

absl::StatusOr<Bytes> ParseMemory(absl::string_view text) {
  ASSIGN_OR_RETURN(const Bytes memory, ParseBytes(text));
  if (memory >= kLeastMemory) return memory;
  return Refuse(text, absl::StrCat("is under the least, ", FormatBytes(kLeastMemory)));
}

absl::StatusOr<std::string> ParseWorkdir(absl::string_view text) {
  if (!absl::StartsWith(text, "/")) return Refuse(text, "is not an absolute path");
  return ParseMountPoint(text);
}

std::vector<std::string> ReadArguments(const Field& field) {
  std::vector<std::string> arguments;
  for (const Field& item : field.Items()) {
    if (const auto argument = item.Parse(ParseArgument)) arguments.push_back(*argument);
  }
  return arguments;
}

}  // namespace

RunsOn ReadRunsOn(const Field& field) {
  const Record record = field.As(kRunsOnKeys);
  RunsOn runs_on;
  if (const auto os = record["os"].Text(); os && !absl::EqualsIgnoreCase(*os, "linux")) {
    record["os"].Fail(absl::StrCat(Quote(*os), " is not supported; jobs run only on linux"));
  }
  runs_on.arch = record["arch"].Parse(ParseArch).value_or("");
  runs_on.millicpus = record["cpus"].Parse(ParseMillicpus).value_or(runs_on.millicpus);
  runs_on.states_cpus = record["cpus"].present();
  runs_on.memory = record["memory"].Parse(ParseMemory).value_or(Bytes());
  runs_on.disk = record["disk"].Parse(ParseBytes).value_or(Bytes());
  runs_on.labels = ReadLabels(record["labels"]);
  runs_on.accelerator = ReadAccelerator(record["accelerator"]);
  return runs_on;
}

Container ReadContainer(const Field& field) {
  if (field.value().is_text()) {
    field.Fail("it holds settings such as user and shm_size; name the image under \"image\"");
    return {};
  }
  const Record record = field.As(kContainerKeys);
  Container container = {.user = record["user"].Parse(ParseArgument).value_or(""),
                         .workdir = record["workdir"].Parse(ParseWorkdir).value_or(""),
                         .privileged = record["privileged"].Bool().value_or(false),
                         .network = record["network"].Parse(ParseArgument).value_or(""),
                         .shm_size = record["shm_size"].Parse(ParseBytes).value_or(Bytes()),
                         .devices = ReadArguments(record["devices"]),
                         .groups = ReadArguments(record["groups"])};
  ReadKernelOptions(record, container);
  return container;
}

absl::StatusOr<std::string> ParseMountPoint(absl::string_view text) {
  if (absl::StartsWith(text, "~") || absl::StartsWith(text, "$")) {
    return Refuse(text, "is not expanded by a shell; write the path out, as in /root/.ccache");
  }
  if (text.find_first_of(":,\"") != absl::string_view::npos || Printable(text) != text) {
    return Refuse(text, "cannot be mounted: it holds \":\", \",\", a quote or a control character");
  }
  const bool absolute = absl::StartsWith(text, "/");
  const size_t start = std::min(text.find_first_not_of('/'), text.size());
  const absl::StatusOr<std::string> clean = CleanRelativePath(text.substr(start));
  if (!clean.ok()) return Refuse(text, "uses \"..\"");
  if (clean->empty()) return Refuse(text, "is the top folder; name a folder under it");
  if (absolute && absl::StartsWith(*clean + "/", "buildml/")) {
    return Refuse(text, "is under /buildml, where the agent puts its own files");
  }
  return absolute ? "/" + *clean : *clean;
}

absl::StatusOr<std::string> ParseArgument(absl::string_view text) {
  if (text.empty()) return absl::InvalidArgumentError("it is empty");
  if (absl::StartsWith(text, "-")) return Refuse(text, "cannot start with \"-\"");
  if (Printable(text) != text) return Refuse(text, "holds a control character");
  return std::string(text);
}

}  // namespace buildml::pipeline
