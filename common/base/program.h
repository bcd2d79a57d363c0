// What a program knows of itself.

#ifndef COMMON_BASE_PROGRAM_H_
#define COMMON_BASE_PROGRAM_H_

#include <string>

namespace buildml {

const char* ProgramVersion();

// Empty if it is not set.
std::string EnvironmentVariable(const char* name);

}  // namespace buildml

#endif  // COMMON_BASE_PROGRAM_H_
