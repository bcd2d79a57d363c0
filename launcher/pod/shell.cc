// The two ends of a shell. Shell sends its request, with its own three streams unless it has a
// terminal. For a terminal, Enter answers with the master of a new one in the job's container,
// which Shell relays to its own. Enter's last message is the command's exit status.

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "common/api/pod_link.h"
#include "launcher/pod/commands.h"
#include "launcher/pod/system.h"

namespace buildml::pod {
namespace {

// The wrapper is asked this often, for a minute. It drops an order that comes between two scripts.
constexpr int kAskMilliseconds = 200;
constexpr int kMostAsks = 300;
constexpr int kSignalBase = 128;

// Blocks `signal`, and returns a descriptor that is readable when it has come.
int WatchSignal(int signal) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

std::string ReadSome(int fd) {
  std::string bytes(size_t{16} << 10, '\0');
  const ssize_t size = read(fd, bytes.data(), bytes.size());
  bytes.resize(size > 0 ? size : 0);
  return bytes;
}

// Writes `line` to one of the wrapper's pipes, unless that has lines which nobody is reading.
void Ask(const char* pipe, const std::string& line) {
  const int fd = open(pipe, O_WRONLY | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0) return;
  int unread = 0;
  if (ioctl(fd, FIONREAD, &unread) == 0 && unread == 0) dprintf(fd, "%s\n", line.c_str());
  close(fd);
}

// Has the wrapper start Enter, and returns the connection from that. The working folder must be the
// control folder.
int AwaitEnter() {
  const std::string name = "shell-" + std::to_string(getpid());
  unlink(name.c_str());
  const int listener = OpenSocket(name, bind);
  if (listener < 0 || chmod(name.c_str(), 0666) != 0 || listen(listener, 1) != 0) return -1;
  int connection = -1;
  for (int asks = 0; asks < kMostAsks && connection < 0; ++asks) {
    // The wrapper reads the first while a script runs, and the second otherwise.
    for (const char* pipe : {"orders", "commands"}) Ask(pipe, "shell " + name);
    pollfd watched = {listener, POLLIN, 0};
    if (poll(&watched, 1, kAskMilliseconds) > 0) connection = accept(listener, nullptr, nullptr);
  }
  unlink(name.c_str());
  close(listener);
  errno = ETIMEDOUT;
  return connection;
}

// Copies what the job's terminal has ready to standard output. False if there was nothing.
bool ShowOutput(int terminal) {
  const std::string bytes = ReadSome(terminal);
  std::fwrite(bytes.data(), 1, bytes.size(), stdout);
  std::fflush(stdout);
  return !bytes.empty();
}

// Joins this process's terminal to the job's, until Enter has more to say.
void Relay(int connection, int terminal, int resizes) {
  fcntl(terminal, F_SETFL, O_NONBLOCK);
  std::string typed;
  for (bool has_output = true;;) {
    const auto wanted = static_cast<int16_t>(typed.empty() ? POLLIN : POLLIN | POLLOUT);
    std::array<pollfd, 4> watched = {{{connection, POLLIN, 0},
                                      {resizes, POLLIN, 0},
                                      {typed.empty() ? STDIN_FILENO : -1, POLLIN, 0},
                                      {has_output ? terminal : -1, wanted, 0}}};
    if (poll(watched.data(), watched.size(), -1) < 0) continue;
    if (watched[0].revents != 0) break;
    if (winsize size = {};
        !ReadSome(resizes).empty() && ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0) {
      ioctl(terminal, TIOCSWINSZ, &size);
    }
    if (watched[2].revents != 0) {
      typed = ReadSome(STDIN_FILENO);
      if (typed.empty()) std::exit(kSignalBase + SIGHUP);
    }
    if ((watched[3].revents & ~POLLOUT) != 0) has_output = ShowOutput(terminal) || errno == EAGAIN;
    const ssize_t written = typed.empty() ? 0 : write(terminal, typed.data(), typed.size());
    if (written > 0) typed.erase(0, written);
  }
  // The reads are limited, since a process that the command left may go on writing.
  constexpr int kLastReads = 64;
  for (int reads = 0; reads < kLastReads && ShowOutput(terminal);) ++reads;
}

// Makes a terminal with the size in the first two of `size`, sends its master, and returns the
// other end.
int OpenTerminal(int connection, const std::vector<std::string>& size) {
  const int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
  std::array<char, 64> name = {};
  if (master < 0 || unlockpt(master) != 0 || ptsname_r(master, name.data(), name.size()) != 0) {
    return -1;
  }
  const winsize window = {.ws_row = ParseNumber<uint16_t>(size[0]).value_or(0),
                          .ws_col = ParseNumber<uint16_t>(size[1]).value_or(0)};
  ioctl(master, TIOCSWINSZ, &window);
  const int terminal = open(name.data(), O_RDWR | O_NOCTTY | O_CLOEXEC);
  const bool sent = terminal >= 0 && pod_link::Send(connection, {}, {master});
  close(master);
  return sent ? terminal : -1;
}

[[noreturn]] void BecomeCommand(std::vector<std::string> command, const std::vector<int>& streams,
                                const std::string& term) {
  // The wrapper starts its background commands with some signals ignored.
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  setsid();
  for (int fd = 0; fd < 3; ++fd) dup2(streams[fd], fd);
  if (!term.empty()) {
    ioctl(STDIN_FILENO, TIOCSCTTY, 0);
    setenv("TERM", term.c_str(), 1);
  }
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  execv(argv[0], argv.data());
  _exit(Fail("cannot run " + command[0]));
}

}  // namespace

int Shell(const std::string& folder, const std::vector<std::string>& request) {
  const bool has_terminal = !request[0].empty();
  const int resizes = WatchSignal(SIGWINCH);
  winsize size = {};
  std::vector<int> streams;
  if (termios mode = {}; has_terminal && tcgetattr(STDIN_FILENO, &mode) == 0) {
    cfmakeraw(&mode);
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
    ioctl(STDIN_FILENO, TIOCGWINSZ, &size);
  } else {
    streams = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
    // The job's user opens these again for /dev/stdout and its like.
    struct stat info = {};
    for (const int fd : streams) {
      if (fstat(fd, &info) == 0 && S_ISFIFO(info.st_mode)) fchmod(fd, 0666);
    }
  }
  const int connection = chdir(folder.c_str()) == 0 ? AwaitEnter() : -1;
  if (connection < 0) return Fail("cannot enter the job's container");

  constexpr int kKilled = kSignalBase + SIGKILL;
  std::vector<std::string> fields = {std::to_string(size.ws_row), std::to_string(size.ws_col)};
  fields.insert(fields.end(), request.begin(), request.end());
  if (!pod_link::Send(connection, fields, streams)) return kKilled;
  if (streams.empty()) {
    const std::optional<pod_link::Message> terminal = pod_link::Receive(connection);
    if (!terminal) return kKilled;
    if (terminal->descriptors.size() != 1) {
      std::fputs("buildml-pod: the job's container cannot make a terminal\r\n", stderr);
      return 1;
    }
    Relay(connection, terminal->descriptors[0], resizes);
  }
  const std::optional<pod_link::Message> end = pod_link::Receive(connection);
  if (!end || end->fields.empty()) return kKilled;
  return ParseNumber<uint8_t>(end->fields[0]).value_or(kKilled);
}

int Enter(const std::string& name) {
  // Only the command is to end when the job's processes are told to.
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) std::signal(signal, SIG_IGN);
  const int connection = OpenSocket(kControlFolder + name, connect);
  if (connection < 0) return 0;
  const std::optional<pod_link::Message> request = pod_link::Receive(connection);
  constexpr size_t kTermField = 2;
  if (!request || request->fields.size() <= kTermField + 1) return 0;
  std::vector<int> streams = request->descriptors;
  if (streams.size() != 3) streams.assign(3, OpenTerminal(connection, request->fields));

  const int ends = WatchSignal(SIGCHLD);
  const pid_t command = streams[0] < 0 ? -1 : fork();
  if (command < 0) {
    pod_link::Send(connection, {"1"});
    return 1;
  }
  if (command == 0) {
    BecomeCommand({request->fields.begin() + kTermField + 1, request->fields.end()}, streams,
                  request->fields[kTermField]);
  }
  int status = 0;
  while (waitpid(command, &status, WNOHANG) == 0) {
    std::array<pollfd, 2> watched = {{{connection, POLLIN, 0}, {ends, POLLIN, 0}}};
    poll(watched.data(), watched.size(), -1);
    if (watched[0].revents != 0) return killpg(command, SIGHUP) == 0 ? 0 : 1;
    ReadSome(ends);
  }
  const int code = WIFSIGNALED(status) ? kSignalBase + WTERMSIG(status) : WEXITSTATUS(status);
  pod_link::Send(connection, {std::to_string(code)});
  return 0;
}

}  // namespace buildml::pod
