// The commands of buildml-pod, which common/api/pod_link.h describes. Each returns the program's
// exit status.

#ifndef LAUNCHER_POD_COMMANDS_H_
#define LAUNCHER_POD_COMMANDS_H_

#include <string>
#include <vector>

namespace buildml::pod {

// Returns only if the job is not to start.
int Start();

// `folder` is the job's control folder. `request` is $TERM, which is empty for a command with no
// terminal, and then the command.
int Shell(const std::string& folder, const std::vector<std::string>& request);

// `name` is that of a socket in the control folder, on which Shell listens.
int Enter(const std::string& name);

}  // namespace buildml::pod

#endif  // LAUNCHER_POD_COMMANDS_H_
