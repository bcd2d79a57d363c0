// The interface through which a job's scripts are run, on the host or in a container.

#ifndef AGENT_RUNNERS_SUPERVISOR_SCRIPT_HOST_H_
#define AGENT_RUNNERS_SUPERVISOR_SCRIPT_HOST_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "agent/runners/supervisor/script_variables.h"
#include "common/base/units.h"

namespace buildml::agent {

struct Script {
  // The name of its file in the control folder.
  std::string name;
  ScriptVariables variables;
  // The absolute path at which it starts. Empty: the workspace.
  std::string directory;
};

struct ScriptEnd {
  int status = 0;
  Bytes peak_memory;
  // Whether the kernel killed a process for memory while the script ran.
  bool killed_for_memory = false;
  // The script did not start, because its `directory` could not be entered.
  bool lacked_directory = false;
  // The script's container has gone or does not obey, so no more scripts can run.
  bool lost = false;
};

// Runs one script at a time. A script's processes may outlive it, until the job ends.
class ScriptHost {
 public:
  // Which processes Stop ends.
  enum class Reach : uint8_t {
    kJob,
    // All but those that earlier scripts left running, and their descendants.
    kScript,
  };

  virtual ~ScriptHost() = default;

  // Starts a script. In a job with `steps`, it finds the files of $BUILDML_OUTPUT, $BUILDML_ENV and
  // $BUILDML_PATH empty.
  virtual absl::Status Start(const Script& script) = 0;
  virtual bool HasEnded() const = 0;
  // Keeps the log moving until `done`, for `timeout` at most, or until the container has gone.
  virtual void Await(absl::Duration timeout, const std::function<bool()>& done) = 0;
  // Ends the script, with SIGTERM and a grace period first if `graceful`.
  virtual absl::Status Stop(Reach reach, bool graceful) = 0;
  // How the script ended. Call it once for each.
  virtual ScriptEnd TakeEnd() = 0;
  // Waits until all that the script printed has reached the log. Returns whether no process is
  // left that can print more.
  virtual bool AwaitOutput() = 0;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_SCRIPT_HOST_H_
