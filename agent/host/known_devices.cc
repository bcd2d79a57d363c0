#include "agent/host/known_devices.h"

#include <google/protobuf/text_format.h>

#include <optional>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "agent/host/system_files.h"
#include "common/base/log.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

using google::protobuf::TextFormat;

// The name of the device's record. Slashes are replaced, because older drivers put them in the
// UUIDs of MIG instances.
std::string FileName(const v1::Device& device) {
  return absl::StrReplaceAll(device.id(), {{"/", "_"}});
}

// Records a device in `folder`, as a file with its card on one line and then the device as a text
// proto.
absl::Status Remember(FoundDevice found, const Path& folder) {
  found.device.clear_problem();
  std::string text;
  TextFormat::PrintToString(found.device, &text);
  text = absl::StrCat(found.card, "\n", text);
  const Path file = folder / FileName(found.device);
  if (ReadFile(file).value_or("") == text) return absl::OkStatus();
  RETURN_IF_ERROR(MakeDirectories(folder));
  return WriteFileDurably(file, text);
}

std::optional<FoundDevice> Recall(const Path& file) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(SystemText(file), absl::MaxSplits('\n', 1));
  FoundDevice known = {.card = parts.first};
  TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  if (!parser.ParseFromString(parts.second, &known.device)) return std::nullopt;
  if (file.filename() != FileName(known.device)) return std::nullopt;
  return known;
}

}  // namespace

std::vector<v1::Device> WithMissingDevices(const Scan& scan, const std::string& kind,
                                           const Path& folder) {
  std::vector<v1::Device> devices;
  std::set<std::string> files;
  std::set<std::string> cards;
  absl::Status stored;
  for (const FoundDevice& found : scan.found) {
    devices.push_back(found.device);
    files.insert(FileName(found.device));
    cards.insert(found.card);
    stored.Update(Remember(found, folder));
  }
  for (const std::string& name : SystemNames(folder)) {
    if (files.contains(name)) continue;
    std::optional<FoundDevice> known = Recall(folder / name);
    if (!known || known->device.kind() != kind) continue;
    if (cards.contains(known->card)) {
      stored.Update(RemoveTree(folder / name));
    } else {
      known->device.set_problem(absl::StrCat("missing: ", scan.absence));
      devices.push_back(known->device);
    }
  }
  if (!stored.ok()) LogWarning("cannot record the host's devices: ", stored.message());
  return devices;
}

}  // namespace buildml::agent
