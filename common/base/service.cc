#include "common/base/service.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml {
namespace {

// Less than the 90 s that systemd gives a reload, so that the reason for giving up is logged.
constexpr absl::Duration kReloadPatience = absl::Seconds(80);
constexpr absl::Duration kDonePoll = absl::Milliseconds(200);
constexpr size_t kLongestAnswer = 16384;
constexpr char kKeptVariable[] = "BUILDML_KEPT_DESCRIPTORS";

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

// Calls `use` with the address of the local socket `name`. A name that starts with "@" has no file.
bool WithAddress(const std::string& name,
                 const std::function<bool(const sockaddr*, socklen_t)>& use) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (name.size() >= sizeof(address.sun_path)) return false;
  name.copy(address.sun_path, name.size());
  if (name[0] == '@') address.sun_path[0] = '\0';
  return use(reinterpret_cast<const sockaddr*>(&address),
             offsetof(sockaddr_un, sun_path) + name.size());
}

bool SendDatagram(const std::string& name, absl::string_view message, int flags) {
  const Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return WithAddress(name, [&](const sockaddr* address, socklen_t size) {
    return sendto(sender.get(), message.data(), message.size(), flags, address, size) >= 0;
  });
}

// The socket on which RequestReload awaits the answer to a SIGHUP that carries `number`. The answer
// is one datagram with the reason for a failure, or an empty one.
std::string AnswerSocket(int number) { return absl::StrCat("@buildml-reload-", number); }

void AnswerReload(const siginfo_t& request, absl::string_view failure) {
  if (request.si_code != SI_QUEUE) return;
  // An error is ignored, because it only means that the asker has given up.
  SendDatagram(AnswerSocket(request.si_value.sival_int), failure.substr(0, kLongestAnswer),
               MSG_NOSIGNAL | MSG_DONTWAIT);
}

// Takes a waiting datagram from a socket that has SO_PASSCRED. Nothing unless `pid` sent it.
std::optional<std::string> ReceiveAnswer(int socket, pid_t pid) {
  std::string text(kLongestAnswer, '\0');
  iovec data = {text.data(), text.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(ucred))> control = {};
  msghdr header = {.msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = control.data(),
                   .msg_controllen = control.size()};
  const ssize_t size = recvmsg(socket, &header, MSG_DONTWAIT);
  const cmsghdr* const credentials = CMSG_FIRSTHDR(&header);
  if (size < 0 || credentials == nullptr) return std::nullopt;
  ucred sender = {};
  std::memcpy(&sender, CMSG_DATA(credentials), sizeof sender);
  if (sender.pid != pid) return std::nullopt;
  text.resize(size);
  return text;
}

}  // namespace

Service::Service()
    : socket_(TakeVariable("NOTIFY_SOCKET")), watchdog_(TakeVariable("WATCHDOG_USEC")) {
  std::error_code ignored;
  program_ = std::filesystem::read_symlink("/proc/self/exe", ignored);
  std::signal(SIGPIPE, SIG_IGN);
  const sigset_t signals = ServiceSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  const std::string kept = TakeVariable(kKeptVariable);
  for (const absl::string_view number : absl::StrSplit(kept, ',', absl::SkipEmpty())) {
    int fd = -1;
    const bool is_open = absl::SimpleAtoi(number, &fd) && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0;
    kept_.push_back(is_open ? fd : -1);
  }

  const std::string watched = TakeVariable("WATCHDOG_PID");
  if (!watched.empty() && watched != std::to_string(getpid())) watchdog_.clear();
  if (int64_t limit = 0; absl::SimpleAtoi(watchdog_, &limit) && limit > 0) {
    watchdog_interval_ = absl::Microseconds(limit) / 3;
  }
}

bool Service::Run(const Hooks& hooks) const { return RunUntil(hooks, nullptr).value_or(false); }

std::optional<bool> Service::RunUntil(const Hooks& hooks,
                                      const std::function<bool()>& is_done) const {
  const sigset_t signals = ServiceSignals();
  const timespec interval =
      absl::ToTimespec(is_done ? std::min(watchdog_interval_, kDonePoll) : watchdog_interval_);
  Notify("READY=1\nSTATUS=");
  while (true) {
    if (is_done && is_done()) return std::nullopt;
    siginfo_t request = {};
    const int received = sigtimedwait(&signals, &request, &interval);
    if (received == SIGINT || received == SIGTERM) break;
    if (received == SIGHUP && hooks.reload) {
      Notify("RELOADING=1");
      const absl::Status reloaded = hooks.reload();
      if (reloaded.ok() && hooks.reloads_by_restart) {
        AnswerReload(request, "");
        return true;
      }
      const std::string failure =
          reloaded.ok() ? "" : absl::StrCat("keeping the old settings: ", reloaded.message());
      reloaded.ok() ? LogInfo("reloaded the settings") : LogError(failure);
      Notify("READY=1\nSTATUS=" + Printable(failure));
      AnswerReload(request, failure);
    }
    if (hooks.prove_alive) hooks.prove_alive();
    Notify("WATCHDOG=1");
  }
  Notify("STOPPING=1");
  return false;
}

void Service::Restart(std::vector<std::string> arguments, const std::vector<int>& kept) const {
  arguments.insert(arguments.begin(), program_);
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  setenv("NOTIFY_SOCKET", socket_.c_str(), 1);
  setenv("WATCHDOG_USEC", watchdog_.c_str(), 1);
  setenv(kKeptVariable, absl::StrJoin(kept, ",").c_str(), 1);
  // Marks all but the standard and the kept descriptors close-on-exec, since libraries open sockets
  // without that.
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    int fd = 0;
    if (absl::SimpleAtoi(entry.path().filename().string(), &fd) && fd > STDERR_FILENO) {
      fcntl(fd, F_SETFD, std::ranges::count(kept, fd) > 0 ? 0 : FD_CLOEXEC);
    }
  }
  execv(program_.c_str(), words.data());
  LogError(ErrnoError("cannot start " + program_ + " again").message());
  std::_Exit(1);
}

// Sends `message` to systemd. It is one datagram, so this avoids libsystemd, which hosts may lack.
void Service::Notify(const std::string& message) const {
  if (!socket_.empty() && !SendDatagram(socket_, message, MSG_NOSIGNAL)) {
    LogWarning(ErrnoError("cannot notify systemd").message());
  }
}

absl::Status RequestReload(pid_t pid) {
  const std::string process = absl::StrCat("process ", pid);
  const int number = static_cast<int>(std::random_device()() >> 1);
  const Fd answers(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const auto bind_answers = [&answers](const sockaddr* address, socklen_t size) {
    return bind(answers.get(), address, size) == 0;
  };
  const int on = 1;
  if (setsockopt(answers.get(), SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      !WithAddress(AnswerSocket(number), bind_answers)) {
    return ErrnoError("cannot listen for the answer of " + process);
  }
  if (sigqueue(pid, SIGHUP, {.sival_int = number}) != 0) {
    return absl::FailedPreconditionError(ErrnoError("cannot signal " + process).message());
  }
  constexpr int kLookAgainMilliseconds = 200;
  for (const absl::Time deadline = SteadyNow() + kReloadPatience; SteadyNow() < deadline;) {
    const bool lives = kill(pid, 0) == 0;
    pollfd waiting = {answers.get(), POLLIN, 0};
    poll(&waiting, 1, kLookAgainMilliseconds);
    if (const std::optional<std::string> failure = ReceiveAnswer(answers.get(), pid)) {
      return failure->empty() ? absl::OkStatus() : absl::InvalidArgumentError(*failure);
    }
    if (!lives) return absl::FailedPreconditionError(process + " ended before it answered");
  }
  return absl::DeadlineExceededError(
      absl::StrCat(process, " did not answer within ", absl::FormatDuration(kReloadPatience)));
}

}  // namespace buildml
