// The shell script that is PID 1 of every job's container, and the files it reads.

#ifndef AGENT_RUNNERS_CONTAINER_WRAPPER_H_
#define AGENT_RUNNERS_CONTAINER_WRAPPER_H_

#include <string>

#include "absl/status/status.h"
#include "agent/state/job.h"

namespace buildml::agent {

// Puts in the control folder the script `wrapper`, the job's variables, and named pipes.
//
// The wrapper writes lines to `events`:
//   held                           it waits before `run`
//   started                        `run` is about to start
//   run STATUS                     `run` has ended
//   drained                        `finally` is about to start, if the job has one
//   finally STATUS                 `finally` has ended; 0 when the job has none
//   cut                            it exits though a filter has the log open; see kDaemonDrainTime
//   memory HELD CACHE PEAK KILLS   from the cgroup; 0 for what it cannot read
//   cpu MICROSECONDS               from the cgroup, if it can be read
//   forks REFUSED                  the same
//
// Where the job asks for a hold, before `run` or after it, it waits for a line in `resume`.
//
// While `run` runs, it obeys lines in `orders`: "measure", or "TERM" or "KILL" for all the job's
// processes.
// If the file `stopping` exists when `run` ends, it waits for the other processes until the file
// `killing` exists, and kills them before `finally`.
absl::Status WriteWrapperFiles(const Job& job);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_CONTAINER_WRAPPER_H_
