#include "common/pipeline/volumes.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/mount_path.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/resources.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kMostVolumes = 64;

absl::StatusOr<Volume> ParseVolume(absl::string_view text) {
  absl::string_view paths = text;
  Volume volume{.writable = TakeWritableSuffix(paths)};
  const std::vector<absl::string_view> parts = absl::StrSplit(paths, ':');
  if (parts.size() != 2) {
    return Refuse(text, "is not /HOST/PATH:/PATH/IN/CONTAINER, with :ro, :rw or nothing after it");
  }
  if (IsPlainName(parts[0])) {
    return Refuse(parts[0], "is not an absolute path; for a named volume, use \"caches\"");
  }
  ASSIGN_OR_RETURN(volume.source, CleanMountPath(parts[0]));
  ASSIGN_OR_RETURN(volume.target, CleanMountPath(parts[1]));
  RETURN_IF_ERROR(ParseMountPoint(volume.target).status());
  if (volume.target == "/dev" || IsAtOrUnder(volume.target, "/proc")) {
    return Refuse(volume.target, "is the engine's own to mount");
  }
  return volume;
}

}  // namespace

std::vector<Volume> ReadVolumes(const Field& field, const std::string& workdir, const Job& job) {
  const std::vector<Field> items = field.Items();
  if (items.size() > kMostVolumes) {
    field.Fail(absl::StrCat("a job may have ", kMostVolumes, " volumes"));
    return {};
  }
  // Each other mount's path, and its name for messages. A mount inside a volume would leave its
  // mount point on the host.
  std::vector<std::pair<std::string, std::string>> mounts = {{workdir, "the workspace"}};
  for (const auto& [name, path] : job.caches) mounts.emplace_back(path, "the cache " + name);
  for (const Secret& secret : job.secrets) {
    if (!secret.file.empty()) mounts.emplace_back(secret.file, "the secret " + secret.name);
  }
  std::vector<Volume> volumes;
  for (const Field& item : items) {
    std::optional<Volume> volume = item.Parse(ParseVolume);
    if (!volume) continue;
    const auto other = std::ranges::find_if(mounts, [&volume](const auto& mount) {
      return IsAtOrUnder(mount.first, volume->target) || IsAtOrUnder(volume->target, mount.first);
    });
    if (other != mounts.end()) {
      item.Fail(absl::StrCat(Quote(volume->target), " overlaps ", other->second, ", at ",
                             Quote(other->first)));
    }
    mounts.emplace_back(volume->target, "another volume");
    volumes.push_back(*std::move(volume));
  }
  // Order means nothing, so it must not change a job's key.
  std::ranges::sort(volumes, {}, &Volume::target);
  return volumes;
}

}  // namespace buildml::pipeline
