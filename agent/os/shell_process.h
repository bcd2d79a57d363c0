// The process that somebody runs in a job, and its streams.

#ifndef AGENT_OS_SHELL_PROCESS_H_
#define AGENT_OS_SHELL_PROCESS_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "buildml/v1/shell.pb.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// A process whose input and output the agent relays. Destruction sends it SIGHUP, and then kills
// it. One thread may feed it while another reads it.
class ShellProcess {
 public:
  // With a `window` the process gets a pseudo-terminal, and otherwise pipes.
  static absl::StatusOr<ShellProcess> Start(Command command,
                                            const std::optional<v1::WindowSize>& window);
  ShellProcess(ShellProcess&&) = default;
  ~ShellProcess();

  // Writes `bytes` to the process's input. Gives up, with bytes unwritten, once `give_up` is
  // readable or the process takes no more.
  void Feed(absl::string_view bytes, int give_up) const;
  void EndInput();
  void Resize(const v1::WindowSize& window) const;
  // Tells the process again that its window has changed, whether it has or not.
  void RepeatResize() const;

  // The process's output streams, which never block and last as long as this object. With a
  // terminal there is no stream of errors.
  int output() const { return output_.get(); }
  int errors() const { return errors_.get(); }
  Process& process() { return *process_; }

 private:
  ShellProcess() = default;
  absl::Status StartOnTerminal(Command command, const v1::WindowSize& window);
  absl::Status StartOnPipes(const Command& command);
  bool has_terminal() const { return !errors_.valid(); }

  Fd input_;
  Fd output_;
  Fd errors_;
  // The process's ends of `output_` and `errors_`, kept open so that those never hang up.
  std::vector<Fd> far_ends_;
  std::unique_ptr<Process> process_;
};

}  // namespace buildml::agent

#endif  // AGENT_OS_SHELL_PROCESS_H_
