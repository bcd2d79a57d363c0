// Finding, counting and ending a host job's processes.

#ifndef AGENT_RUNNERS_PROCESSES_H_
#define AGENT_RUNNERS_PROCESSES_H_

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <set>

#include "absl/status/status.h"
#include "agent/runners/job.h"

namespace buildml::agent {

// A process stuck in a device driver outlasts SIGKILL.
inline constexpr absl::Duration kSweepTimeout = absl::Minutes(1);
// Between rounds of SIGKILL, each of which can miss a process that was just being forked.
inline constexpr absl::Duration kKillRound = absl::Milliseconds(50);

// Kills everything that descends from this process.
void KillDescendants();

// What descends from this process, by the terms of kDaemonDrainTime.
struct Leftovers {
  // `log_fd` is an end of the pipe that is the job's log.
  static Leftovers Find(int log_fd);

  bool have_log_open = false;
  std::set<pid_t> filters;
  // All the others.
  std::set<pid_t> daemons;
};

// Holds the descendants of this process, which must have one thread, to the job's `max_processes`.
// The kernel does that where the job can have a cgroup. Elsewhere they are only counted.
class ProcessLimit {
 public:
  explicit ProcessLimit(const Job& job);
  ProcessLimit(const ProcessLimit&) = delete;
  ProcessLimit& operator=(const ProcessLimit&) = delete;
  ~ProcessLimit();

  // What `start` starts is under the limit.
  void Start(const std::function<void()>& start) const;
  bool Reached() const;

 private:
  const int64_t most_;
  // Empty if the job has none.
  Path cgroup_;
};

// Kills what is left of a job that its supervisor did not or could not end. Its processes are known
// by their cgroup, and by their $BUILDML_OUTPUT, which no other attempt shares.
absl::Status KillStrayProcesses(const Job& job);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_PROCESSES_H_
