// Running a recipe's preprocessor passes.

#ifndef LAUNCHER_COMPILE_PASSES_H_
#define LAUNCHER_COMPILE_PASSES_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "launcher/compile/recipe.h"
#include "launcher/compile/worker.h"
#include "launcher/inputs/manifest.h"

namespace buildml::launcher {

// What the passes found. The two lists go by the recipe's passes.
struct UnitInputs {
  // Each covers a pass's text, and the name and content of every file that it read. The text alone
  // would miss what the compiler takes from the files, such as columns and checksums.
  Words digests;
  std::vector<HeaderSearch> searches;
  std::set<std::string> system_headers;
  // Whether a macro may act on the object although it left no trace in the text.
  bool may_use_macros = false;
  // Whether the text itself holds the path of a moving folder, as from -DDATA="$PWD". The result
  // then depends on a path that the manifest's key hides.
  bool names_moving_folder = false;
  // The warnings of the passes that stand for part of the compile.
  std::string diagnostics;
};

// `names_cwd` says that the object names the working folder. Errors are as for Worker::RunChecked,
// or kFailedPrecondition with the phrase for why the unit cannot be cached.
absl::StatusOr<UnitInputs> RunPasses(const Recipe& recipe, bool names_cwd, Context& context,
                                     Worker& worker);

// The files in a dependency file that a compiler has just written.
absl::StatusOr<Words> ReadDependencyFile(const Path& path);

}  // namespace buildml::launcher

#endif  // LAUNCHER_COMPILE_PASSES_H_
