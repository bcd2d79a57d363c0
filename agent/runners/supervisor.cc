#include "agent/runners/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <optional>

#include "agent/runners/bake_runner.h"
#include "agent/runners/container.h"
#include "agent/runners/container_runner.h"
#include "agent/runners/engine_access.h"
#include "agent/runners/host_runner.h"
#include "agent/runners/processes.h"
#include "agent/runners/watch.h"
#include "agent/state/files.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/log.h"

namespace buildml::agent {
namespace {

absl::StatusOr<v1::Outcome> RunScripts(const Job& job, Watch& watch, JobLog& log) {
  if (watch.requested() != Halt::kNone) return Judge(job, {.halt = watch.requested()});
  const absl::Time start = SteadyNow();
  ASSIGN_OR_RETURN(v1::Outcome outcome, job.launch.has_bake()        ? RunBake(job, watch, log)
                                        : job.launch.has_container() ? RunInContainer(job, watch)
                                                                     : RunOnHost(job, watch));
  outcome.MergeFrom(watch.excess());
  *outcome.mutable_usage()->mutable_run_time() = ToProto(SteadyNow() - start - watch.held());
  return outcome;
}

absl::StatusOr<v1::Outcome> RunJob(Job& job) {
  std::optional<Gateway> gateway;
  if (job.spec().engine() && !job.launch.has_bake()) {
    absl::StatusOr<Gateway> opened = OpenEngineAccess(job);
    RETURN_IF_ERROR(Annotate(opened.status(), "cannot give the job the engine"));
    gateway = *std::move(opened);
  }
  // Standard output is the pipe that wakes the agent. When it is full, the agent has news enough.
  JobLog log(job.folder, job.assignment, [] { WriteAll(STDOUT_FILENO, ".").IgnoreError(); });
  ASSIGN_OR_RETURN(Watch watch, Watch::Create(job, log));
  absl::StatusOr<v1::Outcome> outcome = RunScripts(job, watch, log);
  if (gateway) {
    gateway->Close();
    const absl::Status removed = NoteRemains(job, RemoveJobsContainers(job));
    if (!removed.ok()) outcome = removed;
  }
  if (const absl::Status reclaimed = ReclaimFolders(job); !reclaimed.ok()) {
    watch.WriteNote(reclaimed.message());
  }
  const bool filled_disk = outcome.ok() && outcome->failure() == v1::FAILURE_KIND_DISK_LIMIT;
  // At once, because other jobs and this one's result need the room.
  if (filled_disk) RemoveTree(job.folder.job()).IgnoreError();
  watch.Drain();
  const absl::Status logged = log.Finish();
  if (filled_disk) return outcome;
  RETURN_IF_ERROR(logged);
  if (outcome.ok() && outcome->failure() == v1::FAILURE_KIND_SCRIPT &&
      RoomBeside(job.folder.root()).value_or(MiB(1)) < MiB(1)) {
    return absl::ResourceExhaustedError("the agent's disk is full, and " + outcome->message());
  }
  return outcome;
}

absl::StatusOr<Job> TakeJob(const AttemptFolder& folder) {
  // A hole, which even a full disk has room for.
  if (truncate(folder.lock().c_str(), 1) != 0) return ErrnoError(folder.lock().string());
  return ReadJob(folder);
}

void WakeSupervisor(const AttemptFolder& folder) {
  const absl::StatusOr<Fd> wake = OpenFifo(folder.wake_supervisor());
  if (wake.ok()) WriteAll(wake->get(), ".").IgnoreError();
}

void RequestStop(const AttemptFolder& folder) {
  const absl::Status marked = WriteFile(folder.stop(), "");
  if (!marked.ok()) LogWarning("cannot stop a job: ", marked.message());
  WakeSupervisor(folder);
}

}  // namespace

bool Supervise(const AttemptFolder& folder) {
  absl::StatusOr<Job> job = TakeJob(folder);
  const absl::StatusOr<v1::Outcome> ran = job.ok() ? RunJob(*job) : job.status();
  absl::Status written = WriteRecord(
      folder.result(),
      ran.ok() ? *ran : Failure(v1::FAILURE_KIND_HOST_FAULT, std::string(ran.status().message())));
  if (absl::IsResourceExhausted(written)) {
    RemoveTree(folder.job()).IgnoreError();
    written = WriteRecord(folder.result(),
                          Failure(v1::FAILURE_KIND_HOST_FAULT, "the agent's disk is full"));
  }
  const bool plain = job.ok() && job->engine().engine().empty() && !job->launch.has_bake();
  if (!plain || !ran.ok() || ran->failure() == v1::FAILURE_KIND_AGENT_LOST) return false;
  // What the runner and the watch changed. A signal that came late now ends this process.
  sigset_t none;
  sigemptyset(&none);
  return written.ok() && prctl(PR_SET_CHILD_SUBREAPER, 0) == 0 &&
         pthread_sigmask(SIG_SETMASK, &none, nullptr) == 0;
}

absl::Status StartSupervisor(const AttemptFolder& folder, Launcher& launcher) {
  RETURN_IF_ERROR(MakeFifo(folder.wake_agent(), 0600));
  RETURN_IF_ERROR(MakeFifo(folder.wake_supervisor(), 0600));
  // The supervisor inherits both, so there is no moment when it lives and does not hold them.
  ASSIGN_OR_RETURN(const Fd lock, LockFile(folder.lock()));
  ASSIGN_OR_RETURN(const Fd wake, OpenFifo(folder.wake_agent()));
  return launcher.Launch(folder, lock.get(), wake.get());
}

bool HasSupervisor(const AttemptFolder& folder) {
  return absl::IsAlreadyExists(LockFile(folder.lock()).status());
}

bool WasLaunched(const AttemptFolder& folder) {
  // In this order, because only a supervisor that holds the lock can still mark it.
  std::error_code error;
  return HasSupervisor(folder) || (std::filesystem::file_size(folder.lock(), error) > 0 && !error);
}

bool AwaitSupervisor(const AttemptFolder& folder, const Interrupt& stop, const Interrupt& leave,
                     const std::function<void()>& news) {
  // The pipe hangs up when the supervisor exits, but not if it did so before this open.
  constexpr int kLookAgainMs = 1000;
  const Fd wake = OpenFile(folder.wake_agent(), O_RDONLY | O_NONBLOCK).value_or(Fd());
  bool stopped = false;
  while (HasSupervisor(folder)) {
    if (leave.raised()) return false;
    std::array<pollfd, 3> fds = {
        {{wake.get(), POLLIN, 0}, {leave.fd(), POLLIN, 0}, {stopped ? -1 : stop.fd(), POLLIN, 0}}};
    const bool quiet = poll(fds.data(), fds.size(), kLookAgainMs) == 0;
    if (quiet || !ReadReady(wake.get()).empty()) {
      news();
    } else if ((fds[0].revents & POLLHUP) != 0 && HasSupervisor(folder)) {
      // Another process that is being started holds a copy of the lock for a moment.
      leave.Sleep(absl::Milliseconds(1));
    }
    if (fds[2].revents != 0 && !leave.raised()) {
      RequestStop(folder);
      stopped = true;
    }
  }
  return true;
}

void EndHold(const AttemptFolder& folder) {
  if (unlink(folder.hold().c_str()) == 0) WakeSupervisor(folder);
}

absl::Status EndRemains(const Job& job) {
  const bool has_engine = job.spec().engine() && !job.engine().engine().empty();
  absl::Status status;
  if (job.launch.has_container()) status.Update(RemoveContainer(job));
  if (has_engine) status.Update(RemoveJobsContainers(job));
  if (has_engine || !job.launch.has_container()) status.Update(KillStrayProcesses(job));
  return status;
}

}  // namespace buildml::agent
