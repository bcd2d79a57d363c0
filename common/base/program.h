// The running program's version and environment.

#ifndef COMMON_BASE_PROGRAM_H_
#define COMMON_BASE_PROGRAM_H_

#include <string>

namespace buildml {

const char* ProgramVersion();

// The variable's value; empty if it is not set.
std::string EnvironmentVariable(const char* name);

}  // namespace buildml

#endif  // COMMON_BASE_PROGRAM_H_
