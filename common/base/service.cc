#include "common/base/service.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml {
namespace {

sigset_t ServiceSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
  return signals;
}

std::string TakeVariable(const char* name) {
  std::string value = EnvironmentVariable(name);
  unsetenv(name);
  return value;
}

}  // namespace

Service::Service()
    : socket_(TakeVariable("NOTIFY_SOCKET")), watchdog_(TakeVariable("WATCHDOG_USEC")) {
  std::error_code ignored;
  program_ = std::filesystem::read_symlink("/proc/self/exe", ignored);
  std::signal(SIGPIPE, SIG_IGN);
  const sigset_t signals = ServiceSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  const std::string watched = TakeVariable("WATCHDOG_PID");
  if (!watched.empty() && watched != std::to_string(getpid())) watchdog_.clear();
  if (int64_t limit = 0; absl::SimpleAtoi(watchdog_, &limit) && limit > 0) {
    watchdog_interval_ = absl::Microseconds(limit) / 3;
  }
}

bool Service::Run(const Hooks& hooks) const {
  const sigset_t signals = ServiceSignals();
  const timespec interval = absl::ToTimespec(watchdog_interval_);
  Notify("READY=1\nSTATUS=");
  while (true) {
    const int received = sigtimedwait(&signals, nullptr, &interval);
    if (received == SIGINT || received == SIGTERM) break;
    if (received == SIGHUP && hooks.reload) {
      Notify("RELOADING=1");
      const absl::Status reloaded = hooks.reload();
      if (reloaded.ok() && hooks.reloads_by_restart) return true;
      const std::string failure =
          reloaded.ok() ? "" : absl::StrCat("keeping the old settings: ", reloaded.message());
      reloaded.ok() ? LogInfo("reloaded the settings") : LogError(failure);
      Notify("READY=1\nSTATUS=" + Printable(failure));
    }
    if (hooks.prove_alive) hooks.prove_alive();
    Notify("WATCHDOG=1");
  }
  Notify("STOPPING=1");
  return false;
}

void Service::Restart(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), program_);
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  setenv("NOTIFY_SOCKET", socket_.c_str(), 1);
  setenv("WATCHDOG_USEC", watchdog_.c_str(), 1);
  // Marks all but the standard descriptors close-on-exec, since libraries open sockets without
  // that.
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    int fd = 0;
    if (absl::SimpleAtoi(entry.path().filename().string(), &fd) && fd > STDERR_FILENO) {
      fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
  }
  execv(program_.c_str(), words.data());
  LogError(ErrnoError("cannot start " + program_ + " again").message());
  std::_Exit(1);
}

// Sends `message` to systemd. It is one datagram, so this avoids libsystemd, which hosts may lack.
void Service::Notify(const std::string& message) const {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (socket_.empty() || socket_.size() >= sizeof(address.sun_path)) return;
  socket_.copy(address.sun_path, socket_.size());
  if (socket_[0] == '@') address.sun_path[0] = '\0';
  const Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (sendto(sender.get(), message.data(), message.size(), MSG_NOSIGNAL,
             reinterpret_cast<const sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + socket_.size()) < 0) {
    LogWarning(ErrnoError("cannot notify systemd").message());
  }
}

}  // namespace buildml
