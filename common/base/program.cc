#include "common/base/program.h"

#include <cstdlib>

namespace buildml {

const char* ProgramVersion() { return BUILDML_VERSION; }

std::string EnvironmentVariable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace buildml
