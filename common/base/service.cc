#include "common/base/service.h"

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
  const char* const found = std::getenv(name);
  std::string value = found == nullptr ? "" : found;
  unsetenv(name);
  return value;
}

}  // namespace

Service::Service() : socket_(TakeVariable("NOTIFY_SOCKET")) {
  HoldStopSignals();
  const sigset_t signals = ServiceSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  const std::string watched = TakeVariable("WATCHDOG_PID");
  int64_t limit = 0;
  if (absl::SimpleAtoi(TakeVariable("WATCHDOG_USEC"), &limit) && limit > 0 &&
      (watched.empty() || watched == std::to_string(getpid()))) {
    watchdog_interval_ = absl::Microseconds(limit) / 3;
  }
}

void Service::Run(const Hooks& hooks) const {
  const sigset_t signals = ServiceSignals();
  const timespec interval = absl::ToTimespec(watchdog_interval_);
  Notify("READY=1");
  while (true) {
    const int received = sigtimedwait(&signals, nullptr, &interval);
    if (received == SIGINT || received == SIGTERM) break;
    if (received == SIGHUP && hooks.reload) {
      Notify("RELOADING=1");
      const absl::Status reloaded = hooks.reload();
      const std::string failure =
          reloaded.ok() ? "" : absl::StrCat("keeping the old settings: ", reloaded.message());
      reloaded.ok() ? LogInfo("reloaded the settings") : LogError(failure);
      Notify("READY=1\nSTATUS=" + Printable(failure));
    }
    if (hooks.prove_alive) hooks.prove_alive();
    Notify("WATCHDOG=1");
  }
  Notify("STOPPING=1");
}

// One datagram, which is not worth loading libsystemd for on hosts that may not have it.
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
