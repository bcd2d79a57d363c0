#include "agent/os/shell_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "agent/os/pipes.h"
#include "common/base/status.h"

namespace buildml::agent {

absl::StatusOr<ShellProcess> ShellProcess::Start(Command command,
                                                 const std::optional<v1::WindowSize>& window) {
  ShellProcess shell;
  RETURN_IF_ERROR(window ? shell.StartOnTerminal(std::move(command), *window)
                         : shell.StartOnPipes(command));
  return shell;
}

ShellProcess::~ShellProcess() {
  if (process_ == nullptr) return;
  // SIGHUP comes first because an interactive shell passes it on to its jobs.
  process_->SignalGroup(SIGHUP);
  process_->Wait(absl::Milliseconds(500));
}

absl::Status ShellProcess::StartOnTerminal(Command command, const v1::WindowSize& window) {
  ASSIGN_OR_RETURN(output_, OpenFile("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK));
  input_ = Fd(fcntl(output_.get(), F_DUPFD_CLOEXEC, 0));
  std::array<char, 64> name = {};
  if (!input_.valid() || unlockpt(output_.get()) != 0 ||
      ptsname_r(output_.get(), name.data(), name.size()) != 0) {
    return ErrnoError("cannot make a terminal");
  }
  ASSIGN_OR_RETURN(far_ends_.emplace_back(), OpenFile(name.data(), O_RDWR | O_NOCTTY));
  Resize(window);
  // Has sh open the terminal by name, because it becomes the controlling terminal only if the
  // session's leader opens it.
  command.argv.insert(command.argv.begin(),
                      {"/bin/sh", "-c", R"(exec "$@" <>"$0" >&0 2>&0)", name.data()});
  ASSIGN_OR_RETURN(Process process, Process::Start(command));
  process_ = std::make_unique<Process>(std::move(process));
  return absl::OkStatus();
}

absl::Status ShellProcess::StartOnPipes(const Command& command) {
  ASSIGN_OR_RETURN(Pipe in, Pipe::Create());
  ASSIGN_OR_RETURN(Pipe out, CreatePolledPipe());
  ASSIGN_OR_RETURN(Pipe err, CreatePolledPipe());
  if (fcntl(in.write.get(), F_SETFL, O_NONBLOCK) != 0) return ErrnoError("cannot make a pipe");
  ASSIGN_OR_RETURN(Process process,
                   Process::Start(command, {in.read.get(), out.write.get(), err.write.get()}));
  process_ = std::make_unique<Process>(std::move(process));
  input_ = std::move(in.write);
  output_ = std::move(out.read);
  errors_ = std::move(err.read);
  far_ends_.push_back(std::move(out.write));
  far_ends_.push_back(std::move(err.write));
  return absl::OkStatus();
}

void ShellProcess::Feed(absl::string_view bytes, int give_up) const {
  while (!bytes.empty() && input_.valid()) {
    std::array<pollfd, 2> fds = {{{input_.get(), POLLOUT, 0}, {give_up, POLLIN, 0}}};
    if (poll(fds.data(), fds.size(), -1) <= 0) continue;
    if (fds[1].revents != 0) return;
    const ssize_t written = write(input_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EAGAIN && errno != EINTR) return;
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

void ShellProcess::EndInput() {
  // A terminal cannot be half closed, so it gets Ctrl-D.
  if (has_terminal()) WriteAll(input_.get(), "\x04").IgnoreError();
  input_.Close();
}

void ShellProcess::Resize(const v1::WindowSize& window) const {
  const auto cells = [](int count) { return static_cast<uint16_t>(std::clamp(count, 0, 10000)); };
  const winsize size = {.ws_row = cells(window.rows()), .ws_col = cells(window.columns())};
  if (has_terminal()) ioctl(output_.get(), TIOCSWINSZ, &size);
}

void ShellProcess::RepeatResize() const {
  const pid_t foreground = has_terminal() ? tcgetpgrp(output_.get()) : 0;
  if (foreground > 0) killpg(foreground, SIGWINCH);
}

}  // namespace buildml::agent
