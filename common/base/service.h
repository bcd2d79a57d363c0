// The life of a program that runs until it is told to stop, under systemd or not.

#ifndef COMMON_BASE_SERVICE_H_
#define COMMON_BASE_SERVICE_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace buildml {

class Service {
 public:
  struct Hooks {
    // Called at SIGHUP. A reload that fails must change nothing; its error is logged.
    std::function<absl::Status()> reload;
    // A reload that succeeds has only checked the settings, and Run returns for a Restart.
    bool reloads_by_restart = false;
    // Returns once the program has shown that it still works. If it hangs, systemd's watchdog
    // goes unfed and restarts the program.
    std::function<void()> prove_alive;
  };

  // Construct the service before any thread starts. It ignores SIGPIPE, blocks SIGINT, SIGTERM and
  // SIGHUP until Run takes them, and takes systemd's variables out of the environment, so that no
  // child sees them.
  Service();

  // Tells systemd that the program is ready, and returns at SIGINT or SIGTERM. True: it returned
  // for a restart instead.
  bool Run(const Hooks& hooks) const;
  // Starts the program again in this process, with `arguments` after its name.
  [[noreturn]] void Restart(std::vector<std::string> arguments) const;

 private:
  void Notify(const std::string& message) const;

  // Read at the start, since an upgrade takes the name away from the running file.
  std::string program_;
  std::string socket_;
  std::string watchdog_;
  absl::Duration watchdog_interval_ = absl::Hours(24);
};

}  // namespace buildml

#endif  // COMMON_BASE_SERVICE_H_
