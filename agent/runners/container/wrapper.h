// The shell script that is PID 1 of every job's container, and the files it reads.

#ifndef AGENT_RUNNERS_CONTAINER_WRAPPER_H_
#define AGENT_RUNNERS_CONTAINER_WRAPPER_H_

#include <string>

#include "absl/status/status.h"
#include "agent/runners/supervisor/script_host.h"
#include "agent/state/job.h"

namespace buildml::agent {

// Puts in the control folder the script `wrapper`, the job's variables, and named pipes.
//
// The wrapper obeys lines in `commands`, one after another:
//   run NAME   run the script that WriteScriptFiles has prepared
//   mark       wait for the output of the last script's processes, and then print OutputMark
//   end        wait for all output, and exit
//
// It writes lines to `events`:
//   ready                          it waits for its first command
//   started                        a script is about to start
//   no-directory                   the script's folder cannot be entered
//   ended STATUS                   the script has ended
//   quiet                          no process has the log open as the mark is printed
//   cut                            it exits though a filter has the log open; see kDaemonDrainTime
//   memory HELD CACHE PEAK KILLS   a MemorySample from the cgroup; 0 for what it cannot read
//   cpu MICROSECONDS               from the cgroup, if it can be read
//   forks REFUSED                  the same
//
// While a script runs, it obeys lines in `orders`: "measure", or "TERM" or "KILL" for the job's
// processes. If the file `stopping` exists when the script ends, it waits for the other processes
// until the file `killing` exists, and then kills them. While the file `sparing` exists, all that
// leaves out the processes from before the last mark, and their descendants.
//
// In a Pod, "shell NAME" in `commands` or `orders` starts "buildml-pod enter NAME".
absl::Status WriteWrapperFiles(const Job& job);

// The file in the control folder that holds the variables and the folder of the next script.
inline constexpr char kScriptSetUpFile[] = "script-set-up";
absl::Status WriteScriptFiles(const Job& job, const Script& script);

// The line that the wrapper prints for "mark".
std::string OutputMark(const Job& job);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_CONTAINER_WRAPPER_H_
