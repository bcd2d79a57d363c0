#include "agent/runners/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/runners/bake_runner.h"
#include "agent/runners/container.h"
#include "agent/runners/container_runner.h"
#include "agent/runners/host_runner.h"
#include "agent/runners/watch.h"
#include "agent/state/files.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/log.h"

namespace buildml::agent {
namespace {

absl::StatusOr<Job> ReadJob(const AttemptFolder& folder) {
  Job job = {.folder = folder};
  ASSIGN_OR_RETURN(job.assignment, folder.ReadAssignment());
  ASSIGN_OR_RETURN(job.launch, ReadRecord<records::Launch>(folder.launch()));
  return job;
}

bool DiskIsFull(const Path& path) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(path, error);
  return !error && Bytes(static_cast<int64_t>(space.available)) < MiB(1);
}

absl::StatusOr<v1::Outcome> RunJob(const Job& job) {
  // Standard output is the pipe that wakes the agent. When it is full, the agent has news enough.
  JobLog log(job.folder, job.assignment, [] { WriteAll(STDOUT_FILENO, ".").IgnoreError(); });
  ASSIGN_OR_RETURN(Watch watch, Watch::Create(job.folder, log));
  if (watch.requested() != Halt::kNone) return Judge(job, {.halt = watch.requested()});
  absl::StatusOr<v1::Outcome> outcome = job.launch.has_bake()        ? RunBake(job, watch, log)
                                        : job.launch.has_container() ? RunInContainer(job, watch)
                                                                     : RunOnHost(job, watch);
  watch.Drain();
  RETURN_IF_ERROR(log.Finish());
  if (outcome.ok() && outcome->failure() == v1::FAILURE_KIND_SCRIPT &&
      DiskIsFull(job.folder.root())) {
    return absl::ResourceExhaustedError("the agent's disk is full, and " + outcome->message());
  }
  return outcome;
}

}  // namespace

int Supervise(const AttemptFolder& folder) {
  prctl(PR_SET_NAME, "buildml-attempt");
  std::signal(SIGPIPE, SIG_IGN);
  const absl::StatusOr<Job> job = ReadJob(folder);
  if (!job.ok()) {
    LogError(job.status().message());
    return 2;
  }
  const absl::Time start = absl::Now();
  const absl::StatusOr<v1::Outcome> ran = RunJob(*job);
  v1::Outcome result =
      ran.ok() ? *ran : Failure(v1::FAILURE_KIND_HOST_FAULT, std::string(ran.status().message()));
  *result.mutable_usage()->mutable_run_time() = ToProto(absl::Now() - start);
  absl::Status written = WriteRecord(folder.result(), result);
  if (absl::IsResourceExhausted(written)) {
    RemoveTree(folder.job()).IgnoreError();
    written = WriteRecord(folder.result(),
                          Failure(v1::FAILURE_KIND_HOST_FAULT, "the agent's disk is full"));
  }
  return written.ok() ? 0 : 1;
}

SupervisorHandle::~SupervisorHandle() {
  if (child_) child_->Release();
}

absl::Status SupervisorHandle::Start(const Path& program) {
  RETURN_IF_ERROR(MakeFifo(folder_.wake_agent(), 0600));
  RETURN_IF_ERROR(MakeFifo(folder_.wake_supervisor(), 0600));
  // The child inherits both, so there is no moment when it lives and does not hold them.
  ASSIGN_OR_RETURN(const Fd lock, LockFile(folder_.lock()));
  ASSIGN_OR_RETURN(const Fd wake, OpenFifo(folder_.wake_agent()));
  ASSIGN_OR_RETURN(child_, Process::Start({.argv = {program, "supervise", folder_.root()}},
                                          {.in = lock.get(), .out = wake.get()}));
  return absl::OkStatus();
}

bool SupervisorHandle::Wait(const Interrupt& stop, const Interrupt& leave,
                            const std::function<void()>& log_grew) {
  // The pipe hangs up when the supervisor exits, but not if it did so before this open.
  constexpr int kLookAgainMs = 1000;
  const Fd wake = OpenFile(folder_.wake_agent(), O_RDONLY | O_NONBLOCK).value_or(Fd());
  bool stopped = false;
  while (HasSupervisor(folder_)) {
    if (leave.raised()) return false;
    std::array<pollfd, 3> fds = {
        {{wake.get(), POLLIN, 0}, {leave.fd(), POLLIN, 0}, {stopped ? -1 : stop.fd(), POLLIN, 0}}};
    poll(fds.data(), fds.size(), kLookAgainMs);
    if (!ReadReady(wake.get()).empty()) log_grew();
    if (fds[2].revents != 0 && !leave.raised()) {
      RequestStop();
      stopped = true;
    }
  }
  if (child_) child_->Wait();
  return true;
}

void SupervisorHandle::RequestStop() const {
  const absl::Status marked = WriteFile(folder_.stop(), "");
  if (!marked.ok()) LogWarning("cannot stop a job: ", marked.message());
  const absl::StatusOr<Fd> wake = OpenFifo(folder_.wake_supervisor());
  if (wake.ok()) WriteAll(wake->get(), ".").IgnoreError();
}

bool HasSupervisor(const AttemptFolder& folder) {
  return absl::IsAlreadyExists(LockFile(folder.lock()).status());
}

absl::Status CleanUpAfterSupervisor(const Job& job) {
  if (!job.launch.has_container()) {
    KillStrayProcesses(job.folder);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(RemoveContainer(job));
  return ReclaimFolders(job);
}

}  // namespace buildml::agent
