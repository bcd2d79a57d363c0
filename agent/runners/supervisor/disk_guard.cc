#include "agent/runners/supervisor/disk_guard.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "agent/engine/containers/container.h"
#include "agent/os/files.h"
#include "common/api/terms.h"
#include "common/base/clock.h"

namespace buildml::agent {
namespace {

// A job with a disk limit has its files counted this often even if free space has not fallen.
// Others may be deleting as it grows, and an engine may have a disk of its own.
constexpr absl::Duration kCountInterval = absl::Seconds(30);
// Counting takes at most one part in this many of the supervisor's time.
constexpr int kCountShare = 10;

Bytes Allowance(const Job& job) { return Bytes(job.assignment.grant().disk_bytes()); }

// How far the `held` bytes and the job's log together go past its allowance. The log is not limited
// by the allowance, but fills the disk like any file.
Bytes BeyondAllowance(const Job& job, Bytes held) {
  return held + DiskUse(job.folder.log()) - Allowance(job);
}

Bytes BeyondAllowanceInEngine(const Job& job, const Cancelled& cancelled) {
  if (!job.launch.has_container()) return Bytes();
  return EngineOf(job).WrittenIn(ContainerName(job.assignment.attempt_id()), cancelled) -
         Allowance(job);
}

}  // namespace

std::optional<Bytes> RoomInEngine(const Job& job) {
  const std::string& disk = job.launch.container().image_disk();
  return disk.empty() ? std::nullopt : RoomBeside(disk);
}

DiskGuard::DiskGuard(const Job& job) : job_(job) {}

std::optional<v1::Outcome> DiskGuard::CheckLast(bool failed, const Cancelled& cancelled) {
  earliest_count_ = latest_count_ = absl::InfinitePast();
  return failed ? Check(cancelled) : Look(Bytes(0), cancelled);
}

std::optional<v1::Outcome> DiskGuard::Check(const Cancelled& cancelled) {
  return Look(Bytes(job_.launch.last_free_disk_bytes()), cancelled);
}

std::optional<v1::Outcome> DiskGuard::Look(Bytes least_room, const Cancelled& cancelled) {
  const absl::Time start = SteadyNow();
  const std::optional<Bytes> room = RoomBeside(job_.folder.root());
  if (!room || start < earliest_count_) return std::nullopt;
  const Bytes allowance = Allowance(job_);
  const bool limited = allowance > Bytes(0);
  const bool low = *room < least_room;
  const bool suspect = limited && (start >= latest_count_ || used_ + room_ - *room > allowance);
  const bool engine_low = RoomInEngine(job_).value_or(least_room) < least_room;
  if (!low && !engine_low && !suspect) return std::nullopt;

  const Bytes used = DiskUsedBy(job_, cancelled);
  if (cancelled()) return std::nullopt;
  used_ = used;
  room_ = *room;
  if (limited && used_ > allowance) {
    return Failure(v1::FAILURE_KIND_DISK_LIMIT,
                   absl::StrCat("the job wrote ", FormatBytes(used_), ", past its runs_on.disk of ",
                                FormatBytes(allowance)));
  }
  const auto beyond = [&](const Job& job) {
    return BeyondAllowance(job, DiskUsedBy(job, cancelled));
  };
  if (low && HoldsTheMost(BeyondAllowance(job_, used_), beyond) && !cancelled()) {
    return Failure(v1::FAILURE_KIND_DISK_LIMIT,
                   absl::StrCat("the job filled the host's disk with ",
                                FormatBytes(used_ + DiskUse(job_.folder.log())),
                                "; runs_on.disk finds a host with room and sets it aside"));
  }
  const auto beyond_in_engine = [&](const Job& job) {
    return BeyondAllowanceInEngine(job, cancelled);
  };
  const Bytes in_engine = engine_low ? beyond_in_engine(job_) : Bytes();
  if (engine_low && HoldsTheMost(in_engine, beyond_in_engine) && !cancelled()) {
    return Failure(
        v1::FAILURE_KIND_DISK_LIMIT,
        absl::StrCat("the job filled the engine's disk with ", FormatBytes(in_engine + allowance),
                     " of files outside its workspace and caches"));
  }
  const absl::Duration rest = (SteadyNow() - start) * kCountShare;
  earliest_count_ = start + rest;
  latest_count_ = start + std::max(rest, kCountInterval);
  return std::nullopt;
}

bool DiskGuard::HoldsTheMost(Bytes ours, absl::FunctionRef<Bytes(const Job&)> excess) const {
  // A job this small is not blamed: ending it would not make room, so something else has filled the
  // disk.
  if (ours < Bytes(job_.launch.last_free_disk_bytes())) return false;
  const Path attempts = job_.folder.root().parent_path();
  const std::vector<std::string> ids = ListFolder(attempts).value_or(std::vector<std::string>());
  return std::none_of(ids.begin(), ids.end(), [&](const std::string& id) {
    if (id == job_.assignment.attempt_id()) return false;
    const absl::StatusOr<Job> other = ReadJob(AttemptFolder(attempts / id));
    return other.ok() && excess(*other) > ours;
  });
}

}  // namespace buildml::agent
