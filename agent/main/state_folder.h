// The folder that holds everything an agent keeps.

#ifndef AGENT_MAIN_STATE_FOLDER_H_
#define AGENT_MAIN_STATE_FOLDER_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace buildml::agent {

// An agent's state folder, locked against other agents for as long as the object lives.
struct StateFolder {
  // Makes what is missing, and empties the folder for temporary files.
  static absl::StatusOr<StateFolder> Open(const Path& path);

  // Absolute, with no symlink in it.
  Path root;
  std::string instance_id;
  Fd lock;
};

}  // namespace buildml::agent

#endif  // AGENT_MAIN_STATE_FOLDER_H_
