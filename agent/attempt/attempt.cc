#include "agent/attempt/attempt.h"

#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "agent/attempt/collect.h"
#include "agent/attempt/registries.h"
#include "agent/attempt/setup.h"
#include "agent/runners/container.h"
#include "agent/state/files.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/log.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kRemainsInterval = absl::Seconds(3);

// Whether the job ran to an end of its own, so that what it made is worth keeping.
bool LeftOutputs(const v1::Outcome& outcome) {
  return Succeeded(outcome) || outcome.failure() == v1::FAILURE_KIND_SCRIPT ||
         outcome.failure() == v1::FAILURE_KIND_OUT_OF_MEMORY ||
         outcome.failure() == v1::FAILURE_KIND_TIME_LIMIT;
}

// Whether its set-up takes anything from the server, the stores or the engine.
bool Fetches(const v1::JobSpec& spec) {
  return spec.has_image() || spec.has_bake() || spec.engine() || !spec.checkouts().empty() ||
         !spec.inputs().empty() || !spec.caches().empty();
}

void WarnOf(const absl::Status& status) {
  if (!status.ok()) LogWarning(status.message());
}

}  // namespace

Attempt::Attempt(AttemptFolder folder, records::Order order, Services services, Launcher& launcher)
    : services_(std::move(services)),
      launcher_(launcher),
      job_{.folder = std::move(folder), .assignment = std::move(*order.mutable_assignment())},
      on_disk_(Exists(job_.folder.order())),
      rebooted_(!order.boot_id().empty() && order.boot_id() != services_.settings.boot_id) {
  if (on_disk_) {
    Adopt();
  } else {
    // No further yet: should the agent die before the order is on disk, the server sends it again.
    services_.reporter.Remember(Describe(v1::ATTEMPT_PHASE_ASSIGNED));
  }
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

absl::StatusOr<Terminal> Attempt::OpenTerminal(const Visit& visit) {
  const std::lock_guard lock(terminal_mutex_);
  if (!enterable_) return absl::FailedPreconditionError("the job's script is not running or held");
  ASSIGN_OR_RETURN(Terminal terminal, TerminalFor(job_.folder, visit));
  if (terminals_ended_ == nullptr) terminals_ended_ = std::make_shared<Interrupt>();
  terminal.ended = terminals_ended_;
  return terminal;
}

void Attempt::SetEnterable(bool enterable) {
  const std::lock_guard lock(terminal_mutex_);
  enterable_ = enterable;
  if (!enterable && terminals_ended_ != nullptr) std::exchange(terminals_ended_, {})->Raise();
}

void Attempt::Adopt() {
  const AttemptFolder& folder = job_.folder;
  // The lock file is made after the launch record is whole, and before a supervisor exists.
  launched_ = Exists(folder.lock());
  if (launched_) job_.launch = ReadRecord<records::Launch>(folder.launch()).value_or(job_.launch);
  if (rebooted_) {
    active_ = false;
    const v1::Outcome lost = Failure(v1::FAILURE_KIND_AGENT_LOST, "the host restarted");
    return Report(v1::ATTEMPT_PHASE_ENDED, &lost);
  }
  const auto outcome = ReadRecord<v1::Outcome>(folder.outcome());
  if (!outcome.ok() || Exists(folder.remains())) {
    for (const auto& cache : job_.launch.caches()) services_.stores.caches.Hold(cache.folder());
  }
  if (outcome.ok()) {
    if (Exists(folder.remains())) SettleResources();
    active_ = false;
    return Report(v1::ATTEMPT_PHASE_ENDED, &*outcome);
  }
  if (!launched_) return Report(v1::ATTEMPT_PHASE_SETUP);
  const bool has_result = Exists(folder.result());
  SetEnterable(!has_result);
  Report(has_result ? v1::ATTEMPT_PHASE_UPLOADING : v1::ATTEMPT_PHASE_RUNNING);
}

void Attempt::Run() {
  const absl::Status created =
      on_disk_ ? absl::OkStatus() : job_.folder.Create(job_.assignment, services_.settings.boot_id);
  if (!created.ok()) {
    End(Failure(v1::FAILURE_KIND_HOST_FAULT, std::string(created.message())));
  } else if (active_) {
    // Each report costs the server a commit, which a set-up of no length is not worth.
    if (!on_disk_ && Fetches(job_.spec())) Report(v1::ATTEMPT_PHASE_SETUP);
    const std::optional<v1::Outcome> outcome = RunAndShipLog();
    if (!outcome) return;
    End(*outcome);
  }
  if (!OutlastRemains()) return;
  CleanUp();
  dismissed_.Sleep(absl::InfiniteDuration());
  if (!forgotten_) return;
  WarnOf(job_.folder.Remove());
  if (services_.deleted) services_.deleted();
}

std::optional<v1::Outcome> Attempt::RunAndShipLog() {
  LogShipper shipper(job_.assignment.attempt_id(), job_.folder.log(), services_.server, leave_);
  const auto log_grew = [&shipper] { shipper.Wake(); };
  if (on_disk_) log_grew();
  JobLog log(job_.folder, job_.assignment, log_grew);
  const Note note = [&log](const std::string& text) { log.WriteNote(text); };
  std::optional<v1::Outcome> outcome = Execute(note, shipper);
  if (!outcome || leave_.raised()) return std::nullopt;
  if (!Succeeded(*outcome)) {
    outcome->set_message(log.Mask(outcome->message()));
    note(outcome->message());
  }
  *outcome->mutable_usage()->mutable_setup_time() = job_.launch.setup_time();
  outcome->mutable_usage()->set_downloaded_bytes(job_.launch.downloaded_bytes());
  outcome->set_log_bytes(shipper.Finish());
  if (leave_.raised()) return std::nullopt;
  return outcome;
}

std::optional<v1::Outcome> Attempt::Execute(const Note& note, LogShipper& shipper) {
  std::optional<v1::Outcome> result = RunOnce(note, shipper);
  if (result && launched_ && FailedForLackOfImage(*result) && !Exists(job_.folder.remains())) {
    // Set-up took the image for granted, and nothing of the job has run.
    services_.stores.images.ForgetAnswers();
    SettleResources();
    unlink(job_.folder.lock().c_str());
    job_.launch.Clear();
    launched_ = false;
    result = RunOnce(note, shipper);
  }
  if (result && LeftOutputs(*result)) Deliver(note, *result);
  return result;
}

std::optional<v1::Outcome> Attempt::RunOnce(const Note& note, LogShipper& shipper) {
  if (!launched_) {
    if (const absl::Status launched = Launch(note); !launched.ok()) return SetUpFailure(launched);
    launched_ = true;
    SetEnterable(true);
    Report(v1::ATTEMPT_PHASE_RUNNING);
  }
  if (on_disk_) ReportHold();
  const bool ended = AwaitSupervisor(job_.folder, stop_, leave_, [&] {
    if (Exists(job_.folder.log())) shipper.Wake();
    if (reconnected_.exchange(false)) shipper.Recheck();
    ReportHold();
  });
  SetEnterable(false);
  if (!ended) return std::nullopt;
  ReportHold();
  return TakeResult(note);
}

absl::Status Attempt::Launch(const Note& note) {
  const absl::Time start = SteadyNow();
  unlink(job_.folder.result().c_str());
  const absl::Status status = SetUp(job_, services_, note, stop_);
  *job_.launch.mutable_setup_time() = ToProto(SteadyNow() - start);
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(WriteRecord(job_.folder.launch(), job_.launch));
  return StartSupervisor(job_.folder, launcher_);
}

v1::Outcome Attempt::TakeResult(const Note& note) {
  absl::StatusOr<v1::Outcome> result = ReadRecord<v1::Outcome>(job_.folder.result());
  const bool entered = Exists(job_.folder.entered());
  if (entered) note("a shell was opened in this job, so its result is not cached");
  // What a shell left in a container has gone with it.
  if (!result.ok() || (entered && !job_.launch.has_container())) {
    absl::Status cleaned = NoteRemains(job_, EndRemains(job_));
    if (cleaned.ok()) cleaned = ReclaimFolders(job_);
    if (!cleaned.ok()) note(std::string(cleaned.message()));
  }
  if (result.ok()) {
    result->set_entered(entered);
    return *std::move(result);
  }
  return Failure(v1::FAILURE_KIND_AGENT_LOST,
                 "the job's supervisor ended without a result: it was killed, or the host "
                 "restarted");
}

void Attempt::Deliver(const Note& note, v1::Outcome& result) {
  const bool pushes = Succeeded(result) && UsesRegistry(job_.spec());
  if (pushes || !job_.spec().outputs().empty()) Report(v1::ATTEMPT_PHASE_UPLOADING);
  Collect(job_, services_, note, stop_, result);
  if (pushes && Succeeded(result)) PushImages(job_, note, stop_, result);
  RememberBuild();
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
  SettleResources();
  if (Fetches(job_.spec()) || !outcome.outputs().empty()) services_.reporter.StoresChanged();
  Report(v1::ATTEMPT_PHASE_ENDED, &outcome);
  LogInfo("attempt ", job_.assignment.attempt_id(),
          Succeeded(outcome) ? " succeeded" : " failed: ", outcome.message());
}

void Attempt::SettleResources() {
  const std::string& id = job_.assignment.attempt_id();
  if (Exists(job_.folder.remains())) {
    has_remains_ = true;
    return services_.reporter.SetRemains(
        id, absl::StrCat("processes of attempt ", id, " cannot be ended; the agent keeps trying"));
  }
  for (const auto& cache : job_.launch.caches()) services_.stores.caches.Release(cache.folder());
  if (std::exchange(has_remains_, false)) services_.reporter.SetRemains(id, "");
}

bool Attempt::OutlastRemains() {
  if (!has_remains_) return true;
  for (bool first = true;; first = false) {
    const absl::Status ended = EndRemains(job_);
    if (ended.ok()) break;
    if (first) WarnOf(ended);
    if (!leave_.Sleep(kRemainsInterval)) return false;
  }
  WarnOf(ReclaimFolders(job_));
  unlink(job_.folder.remains().c_str());
  SettleResources();
  return true;
}

void Attempt::CleanUp() {
  // No process is left, so whatever fails here only takes room until the agent next tidies up.
  if (rebooted_) {
    WarnOf(EndRemains(job_));
  } else if (launched_ && job_.launch.has_container()) {
    const std::string name = ContainerName(job_.assignment.attempt_id());
    WarnOf(EngineOf(job_).Remove(name, leave_.AsCancelled()));
  }
  active_ = false;
  services_.stores.trash.Discard(job_.folder.job());
  if (Fetches(job_.spec()) || !job_.spec().outputs().empty()) services_.stores.touched = true;
  if (job_.launch.has_bake() && services_.builder != nullptr) {
    const absl::Status pruned = services_.builder->Prune(leave_.AsCancelled());
    if (!leave_.raised()) WarnOf(Annotate(pruned, "cannot prune the build cache"));
  }
}

void Attempt::ReportHold() {
  if (!job_.spec().has_hold()) return;
  const auto pause = ReadRecord<records::Pause>(job_.folder.hold());
  std::optional<absl::Time> end;
  if (pause.ok() && HasSupervisor(job_.folder)) end = FromProto(pause->end_time());
  if (std::exchange(hold_end_, end) != end) Report(v1::ATTEMPT_PHASE_RUNNING);
}

void Attempt::Report(v1::AttemptPhase phase, const v1::Outcome* outcome) {
  v1::AttemptReport report = Describe(phase);
  if (outcome != nullptr) *report.mutable_outcome() = *outcome;
  services_.reporter.Report(report);
}

v1::AttemptReport Attempt::Describe(v1::AttemptPhase phase) const {
  v1::AttemptReport report;
  report.set_attempt_id(job_.assignment.attempt_id());
  report.set_execution_id(job_.assignment.execution_id());
  report.set_phase(phase);
  *report.mutable_grant() = job_.assignment.grant();
  if (hold_end_) {
    *report.mutable_hold_time_left() =
        ToProto(std::max(*hold_end_ - SteadyNow(), absl::ZeroDuration()));
  }
  return report;
}

}  // namespace buildml::agent
