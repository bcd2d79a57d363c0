// Keeping one job from filling the host's disk.

#ifndef AGENT_RUNNERS_SUPERVISOR_DISK_GUARD_H_
#define AGENT_RUNNERS_SUPERVISOR_DISK_GUARD_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "agent/os/interrupt.h"
#include "agent/state/job.h"

namespace buildml::agent {

// The free space on the engine's disk, if the job has a container and that disk is not the state
// folder's.
std::optional<Bytes> RoomInEngine(const Job& job);

// Finds whether a job must be stopped for its use of disk: it holds more than its `runs_on.disk`,
// or the state folder's disk or the engine's is nearly full and this job is the furthest beyond its
// own. Free space is cheap to read, so the job's files are counted only when it has fallen far
// enough, and now and then. `job` must outlive it. Not thread-safe.
class DiskGuard {
 public:
  explicit DiskGuard(const Job& job);

  // The job's failure, if it must be stopped. Cheap enough to call several times a second.
  // Nothing if a count is cut short by `cancelled`.
  std::optional<v1::Outcome> Check(const Cancelled& cancelled);
  // Checks with a fresh count, for a job that has ended. A job that has not `failed` is not blamed
  // for a full disk.
  std::optional<v1::Outcome> CheckLast(bool failed, const Cancelled& cancelled);

 private:
  std::optional<v1::Outcome> Look(Bytes least_room, const Cancelled& cancelled);
  // Whether ending this job would free the most, when `excess` says what ending a job would free.
  bool HoldsTheMost(Bytes ours, absl::FunctionRef<Bytes(const Job&)> excess) const;

  const Job& job_;
  // The job's size and the disk's free space at the last count.
  Bytes used_;
  Bytes room_;
  absl::Time earliest_count_ = absl::InfinitePast();
  absl::Time latest_count_ = absl::InfinitePast();
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_DISK_GUARD_H_
