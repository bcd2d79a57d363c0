#include "common/base/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <memory>
#include <tuple>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/base/containment.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml {
namespace {

constexpr size_t kKeptErrorBytes = size_t{16} << 10;

std::vector<std::string> Environment(const Command& command) {
  std::vector<std::string> entries;
  for (char** entry = environ; command.inherit_env && *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!command.env.contains(text.substr(0, text.find('=')))) entries.push_back(text);
  }
  for (const auto& [name, value] : command.env) entries.push_back(absl::StrCat(name, "=", value));
  return entries;
}

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Puts `bytes` in a file in memory. Unlike a pipe, feeding it to a child can neither block nor
// raise SIGPIPE.
absl::StatusOr<Fd> MemoryFile(absl::string_view bytes) {
  Fd fd(memfd_create("input", MFD_CLOEXEC));
  if (!fd.valid()) return ErrnoError("cannot make a program's input");
  RETURN_IF_ERROR(WriteAll(fd.get(), bytes));
  lseek(fd.get(), 0, SEEK_SET);
  return fd;
}

// Reads once from `pipe` into `sink`, and closes the pipe at its end or on an error.
absl::Status ReadOnce(Fd& pipe, std::string& buffer, const ByteSink& sink) {
  const ssize_t got = read(pipe.get(), buffer.data(), buffer.size());
  if (got > 0) return sink(absl::string_view(buffer.data(), got));
  if (got == 0 || errno != EINTR) pipe.Close();
  return absl::OkStatus();
}

// Gives `sink` the bytes that are in `pipe` now, without waiting for more.
absl::Status ReadHeld(Fd& pipe, const ByteSink& sink) {
  int held = 0;
  if (ioctl(pipe.get(), FIONREAD, &held) != 0 || held == 0) return absl::OkStatus();
  std::string buffer(held, '\0');
  return ReadOnce(pipe, buffer, sink);
}

struct ExitWatch {
  pid_t pid;
  Fd event;
};

// The thread of WatchExit. It owns `argument`, and leaves the child for Process::Wait to collect.
void* SignalExit(void* argument) {
  const std::unique_ptr<ExitWatch> watch(static_cast<ExitWatch*>(argument));
  siginfo_t info = {};
  TEMP_FAILURE_RETRY(waitid(P_PID, watch->pid, &info, WEXITED | WNOWAIT));
  eventfd_write(watch->event.get(), 1);
  return nullptr;
}

// A descriptor that becomes readable when the child `pid` ends. Linux before 5.3 has no pidfd_open,
// and old seccomp filters refuse it, so there a thread waits for the child.
absl::StatusOr<Fd> WatchExit(pid_t pid) {
  constexpr char kCannotWatch[] = "cannot watch a process";
  if (Fd fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0))); fd.valid()) return fd;
  if (errno != ENOSYS && errno != EPERM) return ErrnoError(kCannotWatch);
  Fd event(eventfd(0, EFD_CLOEXEC));
  if (!event.valid()) return ErrnoError(kCannotWatch);
  auto watch =
      std::make_unique<ExitWatch>(ExitWatch{pid, Fd(fcntl(event.get(), F_DUPFD_CLOEXEC, 0))});
  if (!watch->event.valid()) return ErrnoError(kCannotWatch);

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  const absl::Cleanup destroy = [&attributes] { pthread_attr_destroy(&attributes); };
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  // The thread must not take a signal that the process means to read from a signalfd.
  sigset_t signals;
  sigfillset(&signals);
  pthread_attr_setsigmask_np(&attributes, &signals);
  pthread_t thread = {};
  errno = pthread_create(&thread, &attributes, SignalExit, watch.get());
  if (errno != 0) return ErrnoError(kCannotWatch);
  std::ignore = watch.release();
  return event;
}

}  // namespace

int PollTimeout(absl::Duration timeout) {
  const int64_t milliseconds =
      absl::ToInt64Milliseconds(absl::Ceil(timeout, absl::Milliseconds(1)));
  return static_cast<int>(std::clamp<int64_t>(milliseconds, 0, INT_MAX));
}

absl::StatusOr<Pipe> Pipe::Create() {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return ErrnoError("cannot make a pipe");
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

absl::StatusOr<Process> Process::Start(const Command& command, const Stdio& stdio) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };
  int target = 0;
  for (const int fd : {stdio.in, stdio.out, stdio.err}) {
    if (fd >= 0) {
      posix_spawn_file_actions_adddup2(&actions, fd, target);
    } else {
      posix_spawn_file_actions_addopen(&actions, target, "/dev/null", O_RDWR, 0);
    }
    ++target;
  }
  // Closes all other descriptors in the child: libraries open some without O_CLOEXEC, and a job
  // must not inherit the agent's.
  posix_spawn_file_actions_addclosefrom_np(&actions, target);
  if (!command.directory.empty()) {
    // Checks the folder first, since posix_spawnp would report a missing one as a missing program.
    if (!Exists(command.directory)) {
      return absl::FailedPreconditionError(absl::StrCat(
          "cannot run ", command.argv.at(0), ": there is no folder ", command.directory.string()));
    }
    posix_spawn_file_actions_addchdir_np(&actions, command.directory.c_str());
  }
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  std::vector<std::string> argv = command.argv;
  std::vector<std::string> env = Environment(command);
  pid_t pid = -1;
  errno = posix_spawnp(&pid, argv.at(0).c_str(), &actions, &attributes, Pointers(argv).data(),
                       Pointers(env).data());
  if (errno != 0) return ErrnoError(absl::StrCat("cannot run ", argv[0]));
  Process process(pid, Fd());
  ASSIGN_OR_RETURN(process.exit_fd_, WatchExit(pid));
  return process;
}

Process::Process(Process&& other) noexcept
    : pid_(std::exchange(other.pid_, -1)),
      exit_fd_(std::move(other.exit_fd_)),
      exit_code_(other.exit_code_) {}

Process& Process::operator=(Process&& other) noexcept {
  std::swap(pid_, other.pid_);
  std::swap(exit_fd_, other.exit_fd_);
  std::swap(exit_code_, other.exit_code_);
  return *this;
}

Process::~Process() {
  if (pid_ < 0 || exit_code_) return;
  SignalGroup(SIGKILL);
  // The wait is bounded, because a program stuck in a device driver cannot be killed.
  Wait(absl::Seconds(2));
}

void Process::SignalGroup(int signal) const {
  if (pid_ > 0 && !exit_code_) kill(-pid_, signal);
}

std::optional<int> Process::Wait(absl::Duration timeout) {
  const absl::Time deadline = SteadyNow() + timeout;
  while (!exit_code_) {
    pollfd watched = {exit_fd_.get(), POLLIN, 0};
    if (poll(&watched, 1, PollTimeout(deadline - SteadyNow())) > 0) {
      int status = 0;
      if (waitpid(pid_, &status, 0) != pid_) status = SIGKILL;
      exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (SteadyNow() >= deadline) {
      break;
    }
  }
  return exit_code_;
}

absl::StatusOr<Output> Run(const Command& command, const RunOptions& options) {
  Fd input;
  if (!options.input.empty()) {
    ASSIGN_OR_RETURN(input, MemoryFile(options.input));
  }
  ASSIGN_OR_RETURN(Pipe out, Pipe::Create());
  ASSIGN_OR_RETURN(Pipe err, Pipe::Create());
  const Stdio stdio = {input.valid() ? input.get() : options.input_fd, out.write.get(),
                       err.write.get()};
  ASSIGN_OR_RETURN(Process process, Process::Start(command, stdio));
  out.write.Close();
  err.write.Close();
  ASSIGN_OR_RETURN(const Tether tether, IsContained() ? Tether::Tie(process.pid()) : Tether());

  Output output;
  const ByteSink keep_out = [&output](absl::string_view bytes) {
    absl::StrAppend(&output.out, bytes);
    return absl::OkStatus();
  };
  const ByteSink keep_err = [&output](absl::string_view bytes) {
    absl::StrAppend(&output.err, bytes);
    if (output.err.size() > kKeptErrorBytes)
      output.err.erase(0, output.err.size() - kKeptErrorBytes);
    return absl::OkStatus();
  };
  const ByteSink& take_out = options.on_output ? options.on_output : keep_out;
  const absl::Time deadline = SteadyNow() + options.timeout;
  std::string buffer(size_t{64} << 10, '\0');
  absl::Time heard = SteadyNow();
  while (true) {
    const absl::Duration patience = heard + options.silence_limit - SteadyNow();
    if (patience <= absl::ZeroDuration()) {
      return absl::DeadlineExceededError(
          absl::StrCat(command.argv[0], " was silent for ", HumanDuration(options.silence_limit)));
    }
    absl::Duration wait = std::min(patience, deadline - SteadyNow());
    if (wait <= absl::ZeroDuration()) {
      return absl::DeadlineExceededError(
          absl::StrCat(command.argv[0], " did not finish within ", HumanDuration(options.timeout)));
    }
    if (options.cancelled) {
      if (options.cancelled()) return absl::CancelledError("cancelled");
      wait = std::min(wait, absl::Milliseconds(100));
    }
    std::array<pollfd, 3> fds = {
        {{out.read.get(), POLLIN, 0}, {err.read.get(), POLLIN, 0}, {process.exit_fd(), POLLIN, 0}}};
    if (poll(fds.data(), fds.size(), PollTimeout(wait)) <= 0) continue;
    if (fds[2].revents == 0) {
      heard = SteadyNow();
      if (fds[0].revents != 0) RETURN_IF_ERROR(ReadOnce(out.read, buffer, take_out));
      if (fds[1].revents != 0) RETURN_IF_ERROR(ReadOnce(err.read, buffer, keep_err));
      continue;
    }
    // The program has ended. A daemon it left behind may hold its pipes open and write to them for
    // ever, so take what is there and no more.
    RETURN_IF_ERROR(ReadHeld(out.read, take_out));
    RETURN_IF_ERROR(ReadHeld(err.read, keep_err));
    output.exit_code = process.Wait().value_or(-1);
    return output;
  }
}

absl::StatusOr<std::string> RunChecked(const Command& command, const RunOptions& options) {
  ASSIGN_OR_RETURN(Output output, Run(command, options));
  if (output.exit_code == 0) return std::move(output.out);
  const absl::string_view said = absl::StripAsciiWhitespace(output.err);
  if (!said.empty()) return absl::UnknownError(PrintableLines(said));
  return absl::UnknownError(
      absl::StrCat(command.argv[0], " exited with status ", output.exit_code));
}

}  // namespace buildml
