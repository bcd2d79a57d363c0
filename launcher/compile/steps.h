// Running a recipe's steps, with each architecture's taken from the cache if it is there.

#ifndef LAUNCHER_COMPILE_STEPS_H_
#define LAUNCHER_COMPILE_STEPS_H_

#include <string>

#include "absl/status/statusor.h"
#include "launcher/compile/passes.h"

namespace buildml::launcher {

struct StepOptions {
  // How many steps may run at once.
  int threads = 1;
  // Whether the keys of steps that read the source cover the call's macros.
  bool keys_macros = false;
  // What every step's key covers beside its own command and inputs.
  Words key_parts;
};

struct StepsDone {
  // The diagnostics, the time, the peak and the count of device steps, but no files.
  entries::Product product;
  int cached_device_steps = 0;
};

// Errors are as for Worker::RunChecked and Worker::Obtain.
absl::StatusOr<StepsDone> RunSteps(const Recipe& recipe, const UnitInputs& inputs,
                                   const StepOptions& options, Context& context, Worker& worker);

}  // namespace buildml::launcher

#endif  // LAUNCHER_COMPILE_STEPS_H_
