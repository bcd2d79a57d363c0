// buildcc-ml: the launcher that stands in for each compiler call of a job with `compile`.

#include <unistd.h>

#include <cstdlib>

#include "common/api/compile_folder.h"

int main(int /*argc*/, char** argv) {
  unsetenv(buildml::compile_folder::kVariable);
  execv(argv[0], argv);
  return 127;
}
