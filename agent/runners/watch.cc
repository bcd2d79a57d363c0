#include "agent/runners/watch.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <vector>

#include "absl/strings/str_cat.h"
#include "agent/state/files.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kDiskCheckInterval = absl::Milliseconds(250);
constexpr absl::Duration kDefaultHoldTime = absl::Minutes(30);

}  // namespace

absl::StatusOr<Pipe> CreatePolledPipe() {
  ASSIGN_OR_RETURN(Pipe pipe, Pipe::Create());
  if (fcntl(pipe.read.get(), F_SETFL, O_NONBLOCK) != 0) return ErrnoError("cannot make a pipe");
  return pipe;
}

Watch::Watch(const Job& job, JobLog& log)
    : job_(job), log_(log), disk_(job), next_disk_check_(SteadyNow() + kDiskCheckInterval) {}

absl::StatusOr<Watch> Watch::Create(const Job& job, JobLog& log) {
  const AttemptFolder& folder = job.folder;
  Watch watch(job, log);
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
  if (SteadyNow() >= next_disk_check_) {
    if (requested_ == Halt::kNone) {
      if (const auto failure = disk_.Check()) return ReportExcess(*failure);
    }
    next_disk_check_ = SteadyNow() + kDiskCheckInterval;
  }
  deadline = std::min(deadline, next_disk_check_);
  std::vector<pollfd> watched = {
      {output_.read.get(), POLLIN, 0}, {wake_.get(), POLLIN, 0}, {signals_.get(), POLLIN, 0}};
  for (const int fd : fds) watched.push_back({fd, POLLIN, 0});
  if (poll(watched.data(), watched.size(), PollTimeout(deadline - SteadyNow())) <= 0) return;
  if (watched[0].revents != 0) log_.Write(ReadReady(output_.read.get()));
  if (const std::string abuse = log_.Abuse(); !abuse.empty()) {
    ReportExcess(Failure(v1::FAILURE_KIND_SCRIPT, abuse));
  }
  if (watched[1].revents != 0) {
    ReadReady(wake_.get());
    if (Exists(job_.folder.stop())) Request(Halt::kStop);
  }
  signalfd_siginfo signal = {};
  while (watched[2].revents != 0 && read(signals_.get(), &signal, sizeof signal) > 0) {
    if (signal.ssi_signo != SIGCHLD) Request(Halt::kSignal);
  }
}

void Watch::ReportExcess(v1::Outcome failure) {
  if (requested_ == Halt::kNone) excess_ = std::move(failure);
  Request(Halt::kExcess);
}

void Watch::CheckLast(bool failed) {
  if (requested_ != Halt::kNone) return;
  if (const std::string abuse = log_.Abuse(); !abuse.empty()) {
    ReportExcess(Failure(v1::FAILURE_KIND_SCRIPT, abuse));
  } else if (const auto failure = disk_.CheckLast(failed)) {
    ReportExcess(*failure);
  }
}

void Watch::Hold(absl::string_view when, const Waiter& wait) {
  if (requested_ != Halt::kNone) return;
  const v1::Hold& hold = job_.spec().hold();
  const absl::Duration time = hold.has_time() ? FromProto(hold.time()) : kDefaultHoldTime;
  const absl::Time start = SteadyNow();
  const Path file = job_.folder.hold();
  records::Pause pause;
  *pause.mutable_end_time() = ToProto(start + time);
  if (const absl::Status written = WriteRecord(file, pause); !written.ok()) {
    return WriteNote(absl::StrCat("cannot hold the job: ", written.message()));
  }
  // Each note also wakes the agent, which reports the pause.
  WriteNote(absl::StrCat("held ", when, " for up to ", HumanDuration(time),
                         "; `buildctl-ml shell` enters the job"));
  wait(time, [&] { return requested_ != Halt::kNone || !Exists(file); });
  unlink(file.c_str());
  held_ += SteadyNow() - start;
  WriteNote("the hold is over");
}

void Watch::Drain() {
  // Enough for the largest pipe, and no more, because a writer may still be alive.
  constexpr int kMostReads = 16;
  for (int reads = 0; reads < kMostReads; ++reads) {
    const std::string bytes = ReadReady(output_.read.get());
    if (bytes.empty()) return;
    log_.Write(bytes);
  }
}

void Watch::EndOutput() {
  Drain();
  log_.EndOutput();
}

void Watch::WriteNote(absl::string_view text) {
  Drain();
  log_.WriteNote(text);
}

void Watch::Request(Halt halt) {
  if (requested_ == Halt::kNone) requested_ = halt;
}

}  // namespace buildml::agent
