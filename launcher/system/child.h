// Running compilers.

#ifndef LAUNCHER_SYSTEM_CHILD_H_
#define LAUNCHER_SYSTEM_CHILD_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/units.h"
#include "launcher/parse/words.h"

namespace buildml::launcher {

struct Ended {
  // The exit status, or 128 plus the signal that ended it.
  int status = 0;
  std::string out;
  std::string err;
  // Of the largest process among it and those that it waited for.
  Bytes peak_memory;
  absl::Duration time;

  // Whether it, or a program that it started, failed by SIGKILL, as the kernel kills for memory.
  bool WasKilled() const;
};

Environment CurrentEnvironment();

// The paths at which a shell would look for the program `name`, in order.
Words ProgramCandidates(const std::string& name, const Environment& environment);
// The first of those that can be run.
absl::StatusOr<std::string> FindProgram(const std::string& name, const Environment& environment);

// Runs a program to its end. Unlike buildml::Run, it leaves the program in this process group and
// with this process's descriptors, so that a build tool's signals and job server reach it. The
// kernel's killer for memory picks it before the job's other processes. Thread-safe.
absl::StatusOr<Ended> RunChild(const Words& argv, const Environment& environment);

}  // namespace buildml::launcher

#endif  // LAUNCHER_SYSTEM_CHILD_H_
