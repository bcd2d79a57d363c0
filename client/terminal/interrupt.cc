#include "client/terminal/interrupt.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/base/status.h"
#include "common/base/subprocess.h"

namespace buildml::client {
namespace {

struct State {
  std::atomic<int> signal = 0;
  int event_fd = -1;  // Readable once `signal` is set.
  absl::Mutex mutex;
  std::list<std::function<void()>> actions ABSL_GUARDED_BY(mutex);
};

State& TheState() {
  // Never destroyed, because the listening thread outlives main.
  static auto* const state = new State();
  return *state;
}

void Listen(sigset_t signals) {
  State& state = TheState();
  int signal = 0;
  sigwait(&signals, &signal);
  {
    const absl::MutexLock lock(&state.mutex);
    state.signal = signal;
    eventfd_write(state.event_fd, 1);
    for (const std::function<void()>& action : state.actions) action();
  }
  // Only SIGINT or SIGTERM counts as the second signal, because a closing terminal sends SIGHUP
  // twice.
  sigdelset(&signals, SIGHUP);
  sigwait(&signals, &signal);
  // Dying of the signal, and not exiting, makes a shell put the terminal's settings back.
  std::signal(signal, SIG_DFL);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  raise(signal);
}

bool IsIgnored(int signal) {
  struct sigaction action = {};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

absl::Status CatchInterrupts() {
  TheState().event_fd = eventfd(0, EFD_CLOEXEC);
  if (TheState().event_fd < 0) return ErrnoError("cannot listen for signals");
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  if (!IsIgnored(SIGHUP)) sigaddset(&signals, SIGHUP);  // Under nohup, SIGHUP stays ignored.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(Listen, signals).detach();
  return absl::OkStatus();
}

int InterruptSignal() { return TheState().signal; }

absl::Status InterruptedError() { return absl::CancelledError("interrupted"); }

absl::Status Pause(absl::Duration duration) { return AwaitInput({}, duration); }

absl::Status AwaitInput(std::initializer_list<int> fds, absl::Duration timeout) {
  std::vector<pollfd> watched = {{TheState().event_fd, POLLIN, 0}};
  for (const int fd : fds) watched.push_back({fd, POLLIN, 0});
  poll(watched.data(), watched.size(),
       timeout == absl::InfiniteDuration() ? -1 : PollTimeout(timeout));
  return Interrupted() ? InterruptedError() : absl::OkStatus();
}

OnInterrupt::OnInterrupt(std::function<void()> action) {
  State& state = TheState();
  const absl::MutexLock lock(&state.mutex);
  if (state.signal != 0) action();
  entry_ = state.actions.insert(state.actions.end(), std::move(action));
}

OnInterrupt::~OnInterrupt() {
  State& state = TheState();
  const absl::MutexLock lock(&state.mutex);
  state.actions.erase(entry_);
}

}  // namespace buildml::client
