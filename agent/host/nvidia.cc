#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "agent/host/accelerators.h"
#include "agent/host/system_files.h"
#include "common/base/status.h"
#include "common/base/subprocess.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

using Row = std::map<std::string, std::string>;

// The fields to ask nvidia-smi for, tried in order. One field that a driver does not know fails the
// whole query, so older drivers need the shorter lists.
constexpr std::array<const char*, 3> kGpuQueries = {
    "index,uuid,name,memory.total,compute_cap,driver_version,pci.bus_id,mig.mode.current",
    "index,uuid,name,memory.total,driver_version,pci.bus_id,mig.mode.current",
    "index,uuid,name,memory.total,driver_version,pci.bus_id"};
constexpr char kCsv[] = "--format=csv,noheader,nounits";

absl::StatusOr<Output> NvidiaSmi(std::vector<std::string> args, absl::Duration timeout) {
  args.insert(args.begin(), "nvidia-smi");
  return Run({.argv = std::move(args)}, {.timeout = timeout});
}

// The error message of a failed nvidia-smi, which prints most errors on standard output, among any
// rows.
std::string Complaint(const Output& output) {
  const std::string said = absl::StrCat(output.out, "\n", output.err);
  for (const absl::string_view line : absl::StrSplit(said, '\n', absl::SkipWhitespace())) {
    if (absl::ascii_isdigit(line[0])) continue;
    return absl::StrCat("nvidia-smi says: ", Shorten(absl::StripAsciiWhitespace(line)));
  }
  return absl::StrCat("nvidia-smi exited with status ", output.exit_code);
}

std::vector<Row> ParseRows(absl::string_view csv, absl::string_view query) {
  const std::vector<std::string> names = absl::StrSplit(query, ',');
  std::vector<Row> rows;
  for (const absl::string_view line : absl::StrSplit(csv, '\n')) {
    const std::vector<absl::string_view> values = absl::StrSplit(line, ',');
    if (values.size() != names.size()) continue;
    Row& row = rows.emplace_back();
    for (size_t i = 0; i < names.size(); ++i) {
      row[names[i]] = Printable(absl::StripAsciiWhitespace(values[i]));
    }
  }
  return rows;
}

bool IsPlaceholder(absl::string_view value) {
  return value.empty() || value == "N/A" || value[0] == '[';
}

// Returns a row for each GPU, and sets `absence` to the reason to give for one that is missing.
// Rows count whatever the exit status, because one lost GPU fails nvidia-smi though it lists the
// others.
std::vector<Row> QueryGpus(absl::Duration timeout, std::string& absence) {
  for (const char* query : kGpuQueries) {
    const auto output = NvidiaSmi({absl::StrCat("--query-gpu=", query), kCsv}, timeout);
    if (!output.ok()) {
      absence = std::string(output.status().message());
      break;
    }
    absence = output->exit_code == 0 ? "nvidia-smi no longer lists it" : Complaint(*output);
    std::vector<Row> rows = ParseRows(output->out, query);
    std::erase_if(rows, [](Row& row) { return !absl::StartsWith(row["uuid"], "GPU-"); });
    if (output->exit_code == 0 || !rows.empty()) return rows;
  }
  return {};
}

v1::Device Gpu(Row& row) {
  v1::Device gpu;
  gpu.set_id(row["uuid"]);
  gpu.set_selector(row["uuid"]);
  gpu.set_kind(kCuda);
  if (!IsPlaceholder(row["name"])) gpu.set_model(row["name"]);
  if (LeadingNumber(row["compute_cap"]) != 0) {
    gpu.set_arch(absl::StrCat("sm_", absl::StrReplaceAll(row["compute_cap"], {{".", ""}})));
  }
  gpu.set_memory_bytes(static_cast<int64_t>(LeadingNumber(row["memory.total"]) << 20));
  for (const auto& [name, value] : row) {
    if (value == "[GPU is lost]" || value == "[GPU requires reset]") {
      gpu.set_problem(absl::StrCat("nvidia-smi says: ", value));
    }
  }
  return gpu;
}

// The memory in a MIG profile's name: 20 GiB for "3g.20gb", "1c.3g.20gb" and "1g.20gb+me".
Bytes ProfileMemory(absl::string_view profile) {
  for (const absl::string_view part : absl::StrSplit(profile, '.')) {
    if (absl::StrContains(part, "gb")) return GiB(static_cast<int64_t>(LeadingNumber(part)));
  }
  return {};
}

// From the output of "nvidia-smi -L":
//   GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-…)
//     MIG 3g.20gb     Device  0: (UUID: MIG-…)
std::vector<v1::Device> MigInstances(const v1::Device& gpu, absl::string_view listing) {
  std::vector<v1::Device> instances;
  bool under_gpu = false;
  for (const absl::string_view line : absl::StrSplit(listing, '\n')) {
    const std::vector<absl::string_view> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (words.size() < 3) continue;
    const std::string uuid = Printable(absl::StripSuffix(words.back(), ")"));
    if (words[0] != "MIG") {
      under_gpu = uuid == gpu.id();
    } else if (under_gpu && absl::StartsWith(uuid, "MIG-")) {
      v1::Device& instance = instances.emplace_back(gpu);
      instance.set_id(uuid);
      instance.set_selector(uuid);
      instance.set_model(absl::StrCat(gpu.model(), " MIG ", Printable(words[1])));
      instance.set_memory_bytes(ProfileMemory(words[1]).count());
    }
  }
  return instances;
}

void AddMigInstances(std::vector<v1::Device> gpus, absl::Duration timeout, Scan& scan) {
  const absl::StatusOr<Output> listing = NvidiaSmi({"-L"}, timeout);
  if (!listing.ok()) {
    scan.absence = std::string(listing.status().message());
    return;
  }
  for (v1::Device& gpu : gpus) {
    const std::vector<v1::Device> instances = MigInstances(gpu, listing->out);
    for (const v1::Device& instance : instances) scan.found.push_back({instance, gpu.id()});
    if (!instances.empty()) continue;
    if (listing->exit_code != 0) {
      scan.absence = Complaint(*listing);
    } else {
      gpu.set_problem("MIG is on, but the GPU has no instances");
      scan.found.push_back({gpu, gpu.id()});
    }
  }
}

}  // namespace

Scan ScanNvidia(absl::Duration tool_timeout) {
  Scan scan;
  std::vector<v1::Device> divided;
  for (Row& row : QueryGpus(tool_timeout, scan.absence)) {
    if (row["mig.mode.current"] == "Enabled") {
      divided.push_back(Gpu(row));
    } else {
      scan.found.push_back({Gpu(row), row["uuid"]});
    }
  }
  if (!divided.empty()) AddMigInstances(std::move(divided), tool_timeout, scan);
  return scan;
}

std::map<std::string, v1::DeviceLoad> NvidiaLoads(absl::Duration tool_timeout) {
  constexpr char kQuery[] = "uuid,utilization.gpu,memory.used";
  const auto output = NvidiaSmi({absl::StrCat("--query-gpu=", kQuery), kCsv}, tool_timeout);
  std::map<std::string, v1::DeviceLoad> loads;
  for (Row& row : ParseRows(output.ok() ? output->out : "", kQuery)) {
    v1::DeviceLoad& load = loads[row["uuid"]];
    load.set_id(row["uuid"]);
    if (const std::string& percent = row["utilization.gpu"]; !IsPlaceholder(percent)) {
      load.set_busy_ratio(static_cast<double>(LeadingNumber(percent)) / 100);
    }
    if (const std::string& mebibytes = row["memory.used"]; !IsPlaceholder(mebibytes)) {
      load.set_used_memory_bytes(static_cast<int64_t>(LeadingNumber(mebibytes) << 20));
    }
  }
  return loads;
}

absl::StatusOr<Holders> NvidiaHolders(absl::Duration tool_timeout) {
  constexpr char kQuery[] = "gpu_uuid,pid";
  ASSIGN_OR_RETURN(const Output output,
                   NvidiaSmi({absl::StrCat("--query-compute-apps=", kQuery), kCsv}, tool_timeout));
  Holders holders;
  for (Row& row : ParseRows(output.out, kQuery)) holders.emplace(row["gpu_uuid"], row["pid"]);
  return holders;
}

}  // namespace buildml::agent
