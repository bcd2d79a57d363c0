// The life of a program that runs until it is told to stop, under systemd or not.

#ifndef COMMON_BASE_SERVICE_H_
#define COMMON_BASE_SERVICE_H_

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace buildml {

class Service {
 public:
  struct Hooks {
    // Called at SIGHUP. A reload that fails must change nothing; its error is logged, and is
    // RequestReload's.
    std::function<absl::Status()> reload;
    // If true, `reload` only checks the settings. When it succeeds, Run returns true, for the
    // caller to call Restart.
    bool reloads_by_restart = false;
    // Returns once the program has shown that it still works. If it hangs, systemd's watchdog
    // goes unfed and restarts the program.
    std::function<void()> prove_alive;
  };

  // Construct the service before any thread starts. It ignores SIGPIPE, blocks SIGINT, SIGTERM and
  // SIGHUP until Run takes them, and takes systemd's variables out of the environment, so that no
  // child sees them.
  Service();

  // Tells systemd that the program is ready, and handles signals. Returns false at SIGINT or
  // SIGTERM, and true if the caller should call Restart.
  bool Run(const Hooks& hooks) const;
  // As Run, but also returns, with nothing, soon after `is_done` has become true.
  std::optional<bool> RunUntil(const Hooks& hooks, const std::function<bool()>& is_done) const;
  // Starts the program again in this process, with `arguments` after its name. The descriptors
  // `kept` stay open.
  [[noreturn]] void Restart(std::vector<std::string> arguments,
                            const std::vector<int>& kept = {}) const;
  // The descriptor at `index` of those that the last Restart kept, which the caller is to own. -1
  // if there is none.
  int KeptDescriptor(size_t index) const { return index < kept_.size() ? kept_[index] : -1; }

 private:
  void Notify(const std::string& message) const;

  // The executable's path. It is read at the start, since /proc/self/exe no longer gives it once an
  // upgrade has replaced the file.
  std::string program_;
  std::string socket_;
  std::string watchdog_;
  std::vector<int> kept_;
  absl::Duration watchdog_interval_ = absl::Hours(24);
};

// Has the service in the process `pid` reload, and returns its answer. kInvalidArgument: it keeps
// its old settings, and the message says why.
absl::Status RequestReload(pid_t pid);

}  // namespace buildml

#endif  // COMMON_BASE_SERVICE_H_
