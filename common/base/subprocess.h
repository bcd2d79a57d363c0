// Starting programs, always from an argument list.

#ifndef COMMON_BASE_SUBPROCESS_H_
#define COMMON_BASE_SUBPROCESS_H_

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/file.h"

namespace buildml {

struct Command {
  // argv[0] is looked up on this process's PATH.
  std::vector<std::string> argv;
  // Variables that are set on top of this process's environment, or in place of it.
  std::map<std::string, std::string> env;
  bool inherit_env = true;
  // The working directory; empty for this process's own.
  Path directory;
};

// Descriptors for a child's standard streams. -1 is /dev/null.
struct Stdio {
  int in = -1;
  int out = -1;
  int err = -1;
};

struct Pipe {
  static absl::StatusOr<Pipe> Create();
  Fd read;
  Fd write;
};

// A child in a session of its own, with default signal handling. Destroying it before it has been
// waited for kills its process group. Not thread-safe.
class Process {
 public:
  // Starts `command`. kNotFound: the program is not installed.
  static absl::StatusOr<Process> Start(const Command& command, const Stdio& stdio = {});
  Process(Process&& other) noexcept;
  Process& operator=(Process&& other) noexcept;
  ~Process();

  pid_t pid() const { return pid_; }
  // Becomes readable when the process ends.
  int exit_fd() const { return exit_fd_.get(); }
  void SignalGroup(int signal) const;
  // The exit status, or 128 plus the signal that ended it; nothing if it outlasts `timeout`.
  std::optional<int> Wait(absl::Duration timeout = absl::InfiniteDuration());
  // Lets the process outlive this object.
  void Release() { pid_ = -1; }

 private:
  Process(pid_t pid, Fd exit_fd) : pid_(pid), exit_fd_(std::move(exit_fd)) {}

  pid_t pid_;
  Fd exit_fd_;
  std::optional<int> exit_code_;
};

struct RunOptions {
  // Standard input: these bytes, or the file open at `input_fd`.
  std::string input;
  int input_fd = -1;
  // When set, takes standard output as it comes, in place of Output::out.
  ByteSink on_output;
  absl::Duration timeout = absl::Minutes(10);
  // The longest that the program may go without printing anything.
  absl::Duration silence_limit = absl::InfiniteDuration();
  // When set, asked several times a second; true kills the program.
  std::function<bool()> cancelled;
};

struct Output {
  int exit_code = 0;
  std::string out;
  // The last 16 KiB of standard error.
  std::string err;
};

// Runs a program to its end, whatever its exit status. Errors: kNotFound, kDeadlineExceeded,
// kCancelled, or that of `on_output`.
absl::StatusOr<Output> Run(const Command& command, const RunOptions& options = {});

// Runs the command and returns its standard output. An exit status other than 0 is kUnknown, with
// what the program printed as errors.
absl::StatusOr<std::string> RunChecked(const Command& command, const RunOptions& options = {});

// The milliseconds that poll(2) should wait for `timeout`.
int PollTimeout(absl::Duration timeout);

}  // namespace buildml

#endif  // COMMON_BASE_SUBPROCESS_H_
