#include "agent/runners/supervisor/supervisor.h"

#include <optional>

#include "absl/strings/str_cat.h"
#include "agent/engine/gateway/engine_access.h"
#include "agent/os/files.h"
#include "agent/os/processes.h"
#include "agent/runners/supervisor/disk_guard.h"
#include "agent/runners/supervisor/script_sequence.h"
#include "agent/runners/supervisor/supervisor_poller.h"
#include "agent/setup/failures.h"
#include "common/api/steps.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

absl::StatusOr<v1::Outcome> RunScripts(const LocalRunner& runner, const Job& job,
                                       SupervisorPoller& poller, JobLog& log) {
  if (poller.requested() != StopReason::kNone)
    return ToOutcome(job, {.stop_reason = poller.requested()});
  const absl::Time start = SteadyNow();
  ASSIGN_OR_RETURN(v1::Outcome outcome, runner.Run(job, poller, log));
  outcome.MergeFrom(poller.excess());
  if (const int failed = FailedStep(outcome);
      !Succeeded(poller.excess()) && failed >= 0 && !job.spec().steps().empty()) {
    absl::StrAppend(outcome.mutable_message(), "; step ", Quote(outcome.steps(failed).name()),
                    " failed");
  }
  *outcome.mutable_usage()->mutable_run_time() = ToProto(SteadyNow() - start - poller.held());
  return outcome;
}

absl::StatusOr<v1::Outcome> RunJob(const LocalRunner& runner, Job& job) {
  std::optional<Gateway> gateway;
  if (job.spec().engine()) {
    absl::StatusOr<std::optional<Gateway>> opened = runner.OpenGateway(job);
    RETURN_IF_ERROR(Annotate(opened.status(), "cannot give the job the engine"));
    gateway = *std::move(opened);
  }
  // Standard output is the pipe that wakes the agent.
  JobLog log(job.folder, job.assignment, WakeReaderOfStandardOutput);
  ASSIGN_OR_RETURN(SupervisorPoller poller,
                   SupervisorPoller::Create(job, log, runner.NeedsDiskGuard()));
  absl::StatusOr<v1::Outcome> outcome = RunScripts(runner, job, poller, log);
  if (gateway) {
    gateway->Close();
    const absl::Status removed = NoteLeftovers(job, RemoveJobsContainers(job));
    if (!removed.ok()) outcome = removed;
  }
  if (const absl::Status reclaimed = runner.ReclaimFiles(job); !reclaimed.ok()) {
    poller.WriteNote(reclaimed.message());
  }
  const bool filled_disk = outcome.ok() && outcome->failure() == v1::FAILURE_KIND_DISK_LIMIT;
  // Deletes the job's files at once, because other jobs and this one's result need the room.
  if (filled_disk) RemoveTree(job.folder.job()).IgnoreError();
  poller.Drain();
  const absl::Status logged = log.Finish();
  if (outcome.ok()) ResolveLogOffsets(log, *outcome);
  if (filled_disk) return outcome;
  RETURN_IF_ERROR(logged);
  if (!outcome.ok() || outcome->failure() != v1::FAILURE_KIND_SCRIPT) return outcome;
  if (RoomBeside(job.folder.root()).value_or(MiB(1)) < MiB(1)) {
    return absl::ResourceExhaustedError("the agent's disk is full, and " + outcome->message());
  }
  if (RoomInEngine(job).value_or(MiB(1)) < MiB(1)) {
    return absl::ResourceExhaustedError("the engine's disk is full, and " + outcome->message());
  }
  return outcome;
}

absl::StatusOr<Job> TakeJob(const AttemptFolder& folder) {
  // A lock file that is not empty tells later agents that the job was started.
  RETURN_IF_ERROR(ResizeFile(folder.lock(), 1));
  return ReadJob(folder);
}

}  // namespace

bool Supervise(const AttemptFolder& folder,
               absl::FunctionRef<const LocalRunner&(const Job&)> runner_for) {
  absl::StatusOr<Job> job = TakeJob(folder);
  const absl::StatusOr<v1::Outcome> ran = job.ok() ? RunJob(runner_for(*job), *job) : job.status();
  absl::Status written = WriteRecord(folder.result(), ran.ok() ? *ran : HostFaultOf(ran.status()));
  if (absl::IsResourceExhausted(written)) {
    RemoveTree(folder.job()).IgnoreError();
    written = WriteRecord(folder.result(), PossibleHostFault(v1::FAILURE_KIND_DISK_LIMIT,
                                                             "the agent's disk is full"));
  }
  if (!ran.ok() || ran->failure() == v1::FAILURE_KIND_AGENT_LOST ||
      !runner_for(*job).LeavesSupervisorReusable(*job)) {
    return false;
  }
  // Undoes what the runner and the poller changed. A signal that came late now ends this process.
  return written.ok() && AdoptOrphans(false) && SignalReceiver::Restore();
}

void RecordLaunchFailure(const AttemptFolder& folder, const absl::Status& why) {
  WriteRecord(folder.result(), Failure(v1::FAILURE_KIND_HOST_FAULT, std::string(why.message())))
      .IgnoreError();
}

}  // namespace buildml::agent
