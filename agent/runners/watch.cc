#include "agent/runners/watch.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <vector>

#include "absl/time/clock.h"
#include "agent/state/files.h"

namespace buildml::agent {

absl::StatusOr<Pipe> CreatePolledPipe() {
  ASSIGN_OR_RETURN(Pipe pipe, Pipe::Create());
  if (fcntl(pipe.read.get(), F_SETFL, O_NONBLOCK) != 0) return ErrnoError("cannot make a pipe");
  return pipe;
}

absl::StatusOr<Watch> Watch::Create(const AttemptFolder& folder, JobLog& log) {
  Watch watch(folder.stop(), log);
  ASSIGN_OR_RETURN(watch.output_, CreatePolledPipe());
  ASSIGN_OR_RETURN(watch.wake_, OpenFifo(folder.wake_supervisor()));
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  watch.signals_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!watch.signals_.valid()) return ErrnoError("cannot watch for signals");
  // A byte sent before the pipe was open is lost, but the file is written before it is sent.
  if (Exists(folder.stop())) watch.Request(Halt::kStop);
  return watch;
}

void Watch::Wait(absl::Time deadline, std::initializer_list<int> fds) {
  std::vector<pollfd> watched = {
      {output_.read.get(), POLLIN, 0}, {wake_.get(), POLLIN, 0}, {signals_.get(), POLLIN, 0}};
  for (const int fd : fds) watched.push_back({fd, POLLIN, 0});
  if (poll(watched.data(), watched.size(), PollTimeout(deadline - absl::Now())) <= 0) return;
  if (watched[0].revents != 0) log_->Write(ReadReady(output_.read.get()));
  if (watched[1].revents != 0) {
    ReadReady(wake_.get());
    if (Exists(stop_file_)) Request(Halt::kStop);
  }
  signalfd_siginfo signal = {};
  while (watched[2].revents != 0 && read(signals_.get(), &signal, sizeof signal) > 0) {
    if (signal.ssi_signo != SIGCHLD) Request(Halt::kSignal);
  }
}

void Watch::Drain() {
  // Enough for the largest pipe, and no more, because a writer may still be alive.
  constexpr int kMostReads = 16;
  for (int reads = 0; reads < kMostReads; ++reads) {
    const std::string bytes = ReadReady(output_.read.get());
    if (bytes.empty()) return;
    log_->Write(bytes);
  }
}

void Watch::EndOutput() {
  Drain();
  log_->EndOutput();
}

void Watch::WriteNote(absl::string_view text) {
  Drain();
  log_->WriteNote(text);
}

void Watch::Request(Halt halt) {
  if (requested_ == Halt::kNone) requested_ = halt;
}

}  // namespace buildml::agent
