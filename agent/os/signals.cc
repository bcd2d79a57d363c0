#include "agent/os/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

#include "common/base/status.h"

namespace buildml::agent {

static_assert(kKilledStatus == 128 + SIGKILL && kHungUpStatus == 128 + SIGHUP);

absl::StatusOr<SignalReceiver> SignalReceiver::Create() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  SignalReceiver receiver;
  receiver.fd_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!receiver.fd_.valid()) return ErrnoError("cannot watch for signals");
  return receiver;
}

bool SignalReceiver::Restore() {
  sigset_t none;
  sigemptyset(&none);
  return pthread_sigmask(SIG_SETMASK, &none, nullptr) == 0;
}

bool SignalReceiver::TakeStopRequests() {
  bool stop = false;
  signalfd_siginfo signal = {};
  while (read(fd_.get(), &signal, sizeof signal) > 0) stop |= signal.ssi_signo != SIGCHLD;
  return stop;
}

bool IsStopPending() {
  sigset_t pending;
  return sigpending(&pending) == 0 &&
         (sigismember(&pending, SIGINT) == 1 || sigismember(&pending, SIGTERM) == 1);
}

void RequestOwnStop() { kill(getpid(), SIGTERM); }

}  // namespace buildml::agent
