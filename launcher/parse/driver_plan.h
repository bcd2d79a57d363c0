// The commands that a compiler driver says it would run.

#ifndef LAUNCHER_PARSE_DRIVER_PLAN_H_
#define LAUNCHER_PARSE_DRIVER_PLAN_H_

#include <optional>
#include <string>
#include <vector>

#include "launcher/parse/words.h"

namespace buildml::launcher {

struct DriverPlan {
  // In order. None is empty.
  std::vector<Words> commands;
  // The variables that the commands run with.
  Environment environment;
  // The driver's own warnings.
  std::string diagnostics;
  // Its other lines, which give its version and the settings files that it read.
  Words remarks;
};

// Each reads what a driver with these variables printed as errors, and gives nothing if there is no
// command or one cannot be read.

// For gcc, clang and hipcc with -###.
std::optional<DriverPlan> ParseGccPlan(absl::string_view text, Environment environment);
// For nvcc with --dryrun. The process id and the serial number are taken out of the names of
// temporary files, because those names end up in the object.
std::optional<DriverPlan> ParseNvccPlan(absl::string_view text, Environment environment);

}  // namespace buildml::launcher

#endif  // LAUNCHER_PARSE_DRIVER_PLAN_H_
