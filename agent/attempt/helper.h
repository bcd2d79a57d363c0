// What is left of a job when its attempt only helps another to compile.

#ifndef AGENT_ATTEMPT_HELPER_H_
#define AGENT_ATTEMPT_HELPER_H_

#include "buildml/v1/agent.pb.h"

namespace buildml::agent {

// A helper's `assignment` without secrets' values, holds, `finally`, or anything that it would keep
// or push. Any other assignment is returned as it is.
v1::Assignment ReduceIfHelper(v1::Assignment assignment);

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_HELPER_H_
