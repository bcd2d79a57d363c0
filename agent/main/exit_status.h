// How buildagent-ml ends.

#ifndef AGENT_MAIN_EXIT_STATUS_H_
#define AGENT_MAIN_EXIT_STATUS_H_

#include "absl/status/status.h"

namespace buildml::agent {

inline constexpr int kFoundProblems = 1;
inline constexpr int kBadUsage = 2;
inline constexpr int kRefused = 3;

// Logs the error that ends the program, if there is one, and returns the exit status.
int Conclude(const absl::Status& status);

}  // namespace buildml::agent

#endif  // AGENT_MAIN_EXIT_STATUS_H_
