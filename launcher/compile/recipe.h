// The programs that the launcher runs for a call that it can cache.

#ifndef LAUNCHER_COMPILE_RECIPE_H_
#define LAUNCHER_COMPILE_RECIPE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"
#include "launcher/parse/call.h"
#include "launcher/parse/driver_plan.h"
#include "launcher/parse/moving_folders.h"

namespace buildml::launcher {

// One run of a preprocessor. A GPU unit has one for the host and one for each architecture.
struct Pass {
  Words argv;
  Path output;
  Path dependency_file;
  // Whether steps compile `output`, as nvcc's do. Otherwise they read the source themselves, and
  // the pass is only for the key.
  bool feeds_steps = false;
};

struct Step {
  Words argv;
  // The program and the architecture, such as "ptxas sm_90".
  std::string label;
  // Whether it has an entry of its own, and whether that holds GPU code.
  bool is_cached = false;
  bool is_device = false;
  // The index of the pass that reads what this step does, if it reads the source.
  std::optional<size_t> pass;
  // For a cached step, the indices in `argv` of the files that it writes.
  std::vector<int> outputs;
  // It needs only the steps of lower stages.
  int stage = 0;
};

struct Recipe {
  Environment environment;
  // The driver's own warnings.
  std::string diagnostics;
  std::vector<Pass> passes;
  // In order of stage.
  std::vector<Step> steps;
  // The dependency file of the step that makes the object, which may read headers that no pass did.
  // Empty if that step is clang's front end.
  Path late_dependency_file;
};

// Turns the commands that compile `source` into a recipe, whose temporary files are in `scratch`.
// `is_gcc` is true if the host's compiler is. kUnimplemented: the commands are not of a known
// shape.
absl::StatusOr<Recipe> MakeRecipe(DriverPlan plan, const std::string& source, bool is_gcc,
                                  const MovingFolders& folders, const Path& scratch);

}  // namespace buildml::launcher

#endif  // LAUNCHER_COMPILE_RECIPE_H_
