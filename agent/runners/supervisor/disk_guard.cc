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

}  // namespace

DiskGuard::DiskGuard(const Job& job) : job_(job) {}

std::optional<v1::Outcome> DiskGuard::CheckLast(bool failed) {
  earliest_count_ = latest_count_ = absl::InfinitePast();
  return failed ? Check() : Look(Bytes(0));
}

std::optional<v1::Outcome> DiskGuard::Check() {
  return Look(Bytes(job_.launch.last_free_disk_bytes()));
}

std::optional<v1::Outcome> DiskGuard::Look(Bytes least_room) {
  const absl::Time start = SteadyNow();
  const std::optional<Bytes> room = RoomBeside(job_.folder.root());
  if (!room || start < earliest_count_) return std::nullopt;
  const Bytes allowance = Allowance(job_);
  const bool limited = allowance > Bytes(0);
  const bool low = *room < least_room;
  const bool suspect = limited && (start >= latest_count_ || used_ + room_ - *room > allowance);
  if (!low && !suspect) return std::nullopt;

  used_ = DiskUsedBy(job_);
  room_ = *room;
  if (limited && used_ > allowance) {
    return Failure(v1::FAILURE_KIND_DISK_LIMIT,
                   absl::StrCat("the job wrote ", FormatBytes(used_), ", past its runs_on.disk of ",
                                FormatBytes(allowance)));
  }
  if (low && HoldsTheMost()) {
    return Failure(v1::FAILURE_KIND_DISK_LIMIT,
                   absl::StrCat("the job filled the host's disk with ",
                                FormatBytes(used_ + DiskUse(job_.folder.log())),
                                "; runs_on.disk finds a host with room and sets it aside"));
  }
  const absl::Duration rest = (SteadyNow() - start) * kCountShare;
  earliest_count_ = start + rest;
  latest_count_ = start + std::max(rest, kCountInterval);
  return std::nullopt;
}

bool DiskGuard::HoldsTheMost() const {
  const Bytes ours = BeyondAllowance(job_, used_);
  // A job this small is not blamed: ending it would not make room, so something else has filled the
  // disk.
  if (ours < Bytes(job_.launch.last_free_disk_bytes())) return false;
  const Path attempts = job_.folder.root().parent_path();
  const std::vector<std::string> ids = ListFolder(attempts).value_or(std::vector<std::string>());
  return std::none_of(ids.begin(), ids.end(), [&](const std::string& id) {
    if (id == job_.assignment.attempt_id()) return false;
    const absl::StatusOr<Job> other = ReadJob(AttemptFolder(attempts / id));
    return other.ok() && BeyondAllowance(*other, DiskUsedBy(*other)) > ours;
  });
}

}  // namespace buildml::agent
