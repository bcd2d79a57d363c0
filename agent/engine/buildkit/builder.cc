#include "agent/engine/buildkit/builder.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/engine/buildkit/cache_volumes.h"
#include "agent/os/files.h"
#include "agent/state/attempt_folder.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kVolumeRemovalTimeout = absl::Minutes(30);
constexpr char kVolumeRecords[] = "volumes";

}  // namespace

Builder::Builder(BuilderSettings settings, Path root)
    : settings_(std::move(settings)), root_(std::move(root)) {
  for (const std::string& name : ListFolder(root_ / "jobs").value_or(std::vector<std::string>())) {
    const Path file = root_ / "jobs" / name;
    if (const auto cache = ReadRecord<v1::HostCache>(file); cache.ok()) caches_[file] = *cache;
  }
  ForgetJobs(absl::InfinitePast());
}

absl::Status Builder::Check(const Cancelled& cancelled) {
  if (!settings_.name.empty()) {
    return absl::UnavailableError(
        "each bake job gets a builder of its own, so remove \"builder\" from the agent's settings");
  }
  RETURN_IF_ERROR(FindBuildx(cancelled).status());
  return BuilderMountFlags().status();
}

absl::StatusOr<records::BuilderPlan> Builder::Plan(const v1::Assignment& assignment,
                                                   const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(const Buildx buildx, FindBuildx(cancelled));
  ASSIGN_OR_RETURN(const std::vector<std::string> flags, BuilderMountFlags());
  records::BuilderPlan plan;
  plan.mutable_flags()->Assign(flags.begin(), flags.end());
  plan.mutable_buildx()->Assign(buildx.argv().begin(), buildx.argv().end());
  records::CacheVolumes& volumes = *plan.mutable_volumes();
  const v1::JobSpec& spec = assignment.spec();
  const auto prefix = assignment.helper() ? HelperVolumePrefix : VolumePrefix;
  volumes.set_prefix(prefix(root_, spec.repository(), spec.scope()));
  volumes.set_label(VolumeLabel());
  volumes.set_records(root_ / kVolumeRecords);
  volumes.set_max_bytes(settings_.cache_size.count());
  return plan;
}

absl::StatusOr<HostDaemon> Builder::DescribeHost(const Cancelled& cancelled) const {
  ASSIGN_OR_RETURN(const std::string info,
                   RunChecked({.argv = {"docker", "info", "--format", "{{json .}}"}},
                              {.timeout = settings_.timeout, .cancelled = cancelled}));
  return HostDaemon::Parse(info);
}

absl::Status Builder::WriteClientId(const Path& config) const {
  return WriteFile(config / "buildx/.buildNodeID", Sha256Hex(root_.string()).substr(48));
}

std::vector<Path> Builder::Disks() const {
  const absl::MutexLock lock(&mutex_);
  return buildx_ ? std::vector<Path>{root_, docker_root_} : std::vector<Path>{root_};
}

std::vector<v1::HostCache> Builder::Caches() const {
  const absl::MutexLock lock(&mutex_);
  std::vector<v1::HostCache> caches;
  caches.reserve(caches_.size());
  for (const auto& [file, cache] : caches_) caches.push_back(cache);
  return caches;
}

void Builder::Remember(const v1::HostCache& cache) {
  const Path file = root_ / "jobs" / Sha256Hex(cache.SerializeAsString());
  const absl::MutexLock lock(&mutex_);
  absl::Status status = MakeDirectories(file.parent_path());
  if (status.ok()) status = WriteFileDurably(file, cache.SerializeAsString(), 0600);
  if (!status.ok()) return LogWarning("cannot record the builder's cache: ", status.message());
  caches_[file] = cache;
}

void Builder::ForgetUnusedSince(absl::Time time, const Cancelled& cancelled) {
  for (const CacheVolume& volume : RecordedVolumes(root_ / kVolumeRecords)) {
    if (volume.last_use < time) RemoveVolume(volume.name, cancelled);
  }
  ForgetJobs(time);
}

absl::Status Builder::Prune(const Cancelled& cancelled) {
  ASSIGN_OR_RETURN(
      const std::string listed,
      RunChecked({.argv = {"docker", "volume", "ls", "--quiet", "--filter=label=" + VolumeLabel()}},
                 {.timeout = settings_.timeout, .cancelled = cancelled}));
  std::set<std::string> unrecorded = absl::StrSplit(listed, '\n', absl::SkipEmpty());
  std::vector<CacheVolume> kept;
  Bytes total;
  for (const CacheVolume& volume : RecordedVolumes(root_ / kVolumeRecords)) {
    if (unrecorded.erase(volume.name) == 0 && RemoveVolume(volume.name, cancelled)) continue;
    kept.push_back(volume);
    total += volume.size;
  }
  for (const std::string& name : unrecorded) RemoveVolume(name, cancelled);
  // Frees twice `min_free_disk`, because the next build is stopped as soon as it is down to that.
  const Bytes spare = settings_.min_free_disk + settings_.min_free_disk;
  for (const CacheVolume& volume : kept) {
    if (total <= settings_.cache_size && !FindLowDisk({Disks().back()}, spare)) break;
    if (RemoveVolume(volume.name, cancelled)) total -= volume.size;
  }
  ForgetJobs(absl::InfinitePast());
  return absl::OkStatus();
}

// The label of this agent's cache volumes. It is a hash of the path `root_`, so that they are still
// found after that folder has been emptied.
std::string Builder::VolumeLabel() const {
  return "buildml.builder=" + Sha256Hex(root_.string()).substr(0, 32);
}

bool Builder::RemoveVolume(const std::string& name, const Cancelled& cancelled) const {
  // --force ignores a missing volume, and still fails on one that is in use.
  return RunChecked({.argv = {"docker", "volume", "rm", "--force", "--", name}},
                    {.timeout = kVolumeRemovalTimeout, .cancelled = cancelled})
             .ok() &&
         RemoveTree(root_ / kVolumeRecords / name).ok();
}

void Builder::ForgetJobs(absl::Time time) {
  const absl::MutexLock lock(&mutex_);
  const std::vector<CacheVolume> volumes = RecordedVolumes(root_ / kVolumeRecords);
  std::erase_if(caches_, [&](const auto& entry) {
    const std::string prefix = VolumePrefix(root_, entry.second.repository(), entry.second.scope());
    const bool has_volume = std::ranges::any_of(
        volumes, [&prefix](const CacheVolume& volume) { return volume.name.starts_with(prefix); });
    return (!has_volume || LastUse(entry.first) < time) && RemoveTree(entry.first).ok();
  });
}

absl::StatusOr<Buildx> Builder::FindBuildx(const Cancelled& cancelled) {
  const absl::MutexLock finding(&finding_mutex_);
  {
    const absl::MutexLock lock(&mutex_);
    if (buildx_) return *buildx_;
  }
  ASSIGN_OR_RETURN(Buildx buildx,
                   Buildx::Find(settings_.buildx, root_ / "docker", settings_.timeout, cancelled));
  ASSIGN_OR_RETURN(const HostDaemon host, DescribeHost(cancelled));
  const absl::MutexLock lock(&mutex_);
  docker_root_ = host.data_folder;
  buildx_ = buildx;
  return buildx;
}

std::optional<Path> FindLowDisk(const std::vector<Path>& folders, Bytes least) {
  for (const Path& folder : folders) {
    if (RoomBeside(folder).value_or(least) < least) return folder;
  }
  return std::nullopt;
}

}  // namespace buildml::agent
