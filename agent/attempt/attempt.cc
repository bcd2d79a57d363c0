#include "agent/attempt/attempt.h"

#include "absl/time/clock.h"
#include "agent/attempt/collect.h"
#include "agent/attempt/log_shipper.h"
#include "agent/attempt/registries.h"
#include "agent/attempt/setup.h"
#include "agent/runners/container.h"
#include "agent/runners/supervisor.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/log.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kRemovalInterval = absl::Minutes(5);

// Whether the job ran to an end of its own, so that what it made is worth keeping.
bool LeftOutputs(const v1::Outcome& outcome) {
  return Succeeded(outcome) || outcome.failure() == v1::FAILURE_KIND_SCRIPT ||
         outcome.failure() == v1::FAILURE_KIND_OUT_OF_MEMORY ||
         outcome.failure() == v1::FAILURE_KIND_TIME_LIMIT;
}

void WarnOf(const absl::Status& status) {
  if (!status.ok()) LogWarning(status.message());
}

}  // namespace

Attempt::Attempt(AttemptFolder folder, v1::Assignment assignment, const Services& services)
    : services_(services),
      job_{.folder = std::move(folder), .assignment = std::move(assignment)},
      on_disk_(Exists(job_.folder.order())) {
  if (on_disk_) Adopt();
  thread_ = std::thread([this] {
    Run();
    finished_ = true;
  });
}

Attempt::~Attempt() {
  Leave();
  thread_.join();
}

void Attempt::Forget() {
  forgotten_ = true;
  stop_.Raise();
  dismissed_.Raise();
}

void Attempt::Leave() {
  // First, so that whoever is woken by `stop_` can tell that the job is not to be stopped.
  leave_.Raise();
  stop_.Raise();
  dismissed_.Raise();
}

void Attempt::Adopt() {
  const AttemptFolder& folder = job_.folder;
  // The lock file is made after the launch record is whole, and before a supervisor exists.
  launched_ = Exists(folder.lock());
  if (launched_) job_.launch = ReadRecord<records::Launch>(folder.launch()).value_or(job_.launch);
  if (const auto outcome = ReadRecord<v1::Outcome>(folder.outcome()); outcome.ok()) {
    active_ = false;
    return Report(v1::ATTEMPT_PHASE_ENDED, &*outcome);
  }
  if (!launched_) return Report(v1::ATTEMPT_PHASE_SETUP);
  for (const auto& cache : job_.launch.caches()) services_.stores.caches.Hold(cache.folder());
  Report(Exists(folder.result()) ? v1::ATTEMPT_PHASE_UPLOADING : v1::ATTEMPT_PHASE_RUNNING);
}

void Attempt::Run() {
  const absl::Status created = on_disk_ ? absl::OkStatus() : job_.folder.Create(job_.assignment);
  if (!created.ok()) {
    End(Failure(v1::FAILURE_KIND_HOST_FAULT, std::string(created.message())));
  } else if (active_) {
    if (!on_disk_) Report(v1::ATTEMPT_PHASE_SETUP);
    const std::optional<v1::Outcome> outcome = RunAndShipLog();
    if (!outcome) return;
    End(*outcome);
  }
  bool removed = RemoveJobFiles();
  if (job_.launch.has_bake() && services_.builder != nullptr) {
    const absl::Status pruned = services_.builder->Prune(leave_.AsCancelled());
    if (!leave_.raised()) WarnOf(Annotate(pruned, "cannot prune the build cache"));
  }
  dismissed_.Sleep(absl::InfiniteDuration());
  if (!forgotten_) return;
  while (!removed && leave_.Sleep(kRemovalInterval)) removed = RemoveJobFiles();
  if (removed) WarnOf(job_.folder.Remove());
}

bool Attempt::RemoveJobFiles() {
  absl::Status status = RemoveTree(job_.folder.job());
  if (!status.ok() && job_.launch.has_container()) {
    // They are still the container user's if the engine was down when the job ended. The caches
    // are left alone, because other jobs may have them by now.
    job_.launch.clear_caches();
    status = ReclaimFolders(job_);
    if (status.ok()) status = RemoveTree(job_.folder.job());
  }
  WarnOf(status);
  return status.ok();
}

std::optional<v1::Outcome> Attempt::RunAndShipLog() {
  LogShipper shipper(job_.assignment.attempt_id(), job_.folder.log(), services_.server, leave_);
  const auto log_grew = [&shipper] { shipper.Wake(); };
  JobLog log(job_.folder, job_.assignment, log_grew);
  const Note note = [&log](const std::string& text) { log.WriteNote(text); };
  std::optional<v1::Outcome> outcome = Execute(note, log_grew);
  if (!outcome || leave_.raised()) return std::nullopt;
  outcome->set_message(log.Mask(outcome->message()));
  if (!Succeeded(*outcome)) note(outcome->message());
  *outcome->mutable_usage()->mutable_setup_time() = job_.launch.setup_time();
  outcome->mutable_usage()->set_downloaded_bytes(job_.launch.downloaded_bytes());
  outcome->set_log_bytes(shipper.Finish());
  if (leave_.raised()) return std::nullopt;
  return outcome;
}

std::optional<v1::Outcome> Attempt::Execute(const Note& note,
                                            const std::function<void()>& log_grew) {
  SupervisorHandle supervisor(job_.folder);
  if (!launched_) {
    if (const absl::Status ready = Prepare(note); !ready.ok()) return SetUpFailure(ready);
    if (const absl::Status started = supervisor.Start(services_.settings.supervisor_program);
        !started.ok()) {
      return SetUpFailure(started);
    }
    Report(v1::ATTEMPT_PHASE_RUNNING);
  }
  if (!supervisor.Wait(stop_, leave_, log_grew)) return std::nullopt;
  return TakeResult(note);
}

absl::Status Attempt::Prepare(const Note& note) {
  const absl::Time start = absl::Now();
  const absl::Status status = SetUp(job_, services_, note, stop_);
  *job_.launch.mutable_setup_time() = ToProto(absl::Now() - start);
  RETURN_IF_ERROR(status);
  return WriteRecord(job_.folder.launch(), job_.launch);
}

v1::Outcome Attempt::TakeResult(const Note& note) {
  absl::StatusOr<v1::Outcome> result = ReadRecord<v1::Outcome>(job_.folder.result());
  if (!result.ok()) {
    const absl::Status cleaned = CleanUpAfterSupervisor(job_);
    if (!cleaned.ok()) note(std::string(cleaned.message()));
    return Failure(v1::FAILURE_KIND_AGENT_LOST,
                   "the job's supervisor ended without a result: it was killed, or the host "
                   "restarted");
  }
  if (LeftOutputs(*result)) {
    const bool pushes = Succeeded(*result) && UsesRegistry(job_.spec());
    if (pushes || !job_.spec().outputs().empty()) Report(v1::ATTEMPT_PHASE_UPLOADING);
    Collect(job_, services_, note, stop_, *result);
    if (pushes && Succeeded(*result)) PushImages(job_, note, stop_, *result);
    RememberBuild();
  }
  return *std::move(result);
}

void Attempt::RememberBuild() {
  const v1::JobSpec& spec = job_.spec();
  if (spec.bake().builder_cache().empty() || services_.builder == nullptr) return;
  v1::HostCache cache;
  cache.set_repository(spec.repository());
  cache.set_scope(spec.scope());
  cache.set_name(spec.bake().builder_cache());
  services_.builder->Remember(cache);
}

void Attempt::End(const v1::Outcome& outcome) {
  if (!WriteRecord(job_.folder.outcome(), outcome).ok()) {
    // A full disk is the likely cause, and this makes room.
    WarnOf(RemoveTree(job_.folder.job()));
    WarnOf(WriteRecord(job_.folder.outcome(), outcome));
  }
  for (const auto& cache : job_.launch.caches()) services_.stores.caches.Release(cache.folder());
  active_ = false;
  LogInfo("attempt ", job_.assignment.attempt_id(),
          Succeeded(outcome) ? " succeeded" : " failed: ", outcome.message());
  Report(v1::ATTEMPT_PHASE_ENDED, &outcome);
}

void Attempt::Report(v1::AttemptPhase phase, const v1::Outcome* outcome) {
  v1::AttemptReport report;
  report.set_attempt_id(job_.assignment.attempt_id());
  report.set_execution_id(job_.assignment.execution_id());
  report.set_phase(phase);
  *report.mutable_grant() = job_.assignment.grant();
  if (outcome != nullptr) *report.mutable_outcome() = *outcome;
  services_.reporter.Report(report);
}

}  // namespace buildml::agent
