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

void WarnOf(const absl::Status& status) {
  if (!status.ok()) LogWarning(status.message());
}

}  // namespace

Attempt::Attempt(AttemptFolder folder, records::Order order, Services services, Launcher& launcher)
    : services_(std::move(services)),
      launcher_(launcher),
      job_{.folder = std::move(folder), .assignment = std::move(*order.mutable_assignment())},
      on_disk_(Exists(job_.folder.order())),
      rebooted_(!order.boot_id().empty() && order.boot_id() != services_.settings.boot_id),
      course_(job_.assignment, *this) {
  on_disk_ ? Adopt() : course_.Begin();
  thread_ = std::thread([this] {
    while (course_.Advance()) {
    }
    DropLog();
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
  Course::Traces traces = {.rebooted = rebooted_,
                           .launched = WasLaunched(folder),
                           .has_result = Exists(folder.result())};
  if (auto outcome = ReadRecord<v1::Outcome>(folder.outcome()); outcome.ok()) {
    traces.outcome = *std::move(outcome);
  }
  if (traces.launched || rebooted_) {
    job_.launch = ReadRecord<records::Launch>(folder.launch()).value_or(job_.launch);
  }
  if (!rebooted_ && (!traces.outcome || Exists(folder.remains()))) {
    for (const auto& cache : job_.launch.caches()) services_.stores.caches.Hold(cache.folder());
    if (traces.outcome) SettleResources();
  }
  const bool may_be_running = traces.launched && !traces.has_result;
  course_.Adopt(std::move(traces));
  active_ = !course_.ended();
  SetEnterable(active_ && may_be_running);
}

absl::Status Attempt::WriteOrder() {
  return job_.folder.Create(job_.assignment, services_.settings.boot_id);
}

void Attempt::OpenLog() {
  if (log_) return;
  shipper_.emplace(job_.assignment.attempt_id(), job_.folder.log(), services_.server, leave_);
  if (on_disk_) shipper_->Wake();
  log_.emplace(job_.folder, job_.assignment, [this] { shipper_->Wake(); });
}

void Attempt::DropLog() {
  log_.reset();
  shipper_.reset();
}

bool Attempt::Launch(v1::Outcome& failure) {
  OpenLog();
  if (const absl::Status started = SetUpAndStart(); !started.ok()) {
    failure = SetUpFailure(started);
    return false;
  }
  SetEnterable(true);
  return true;
}

absl::Status Attempt::SetUpAndStart() {
  const absl::Time start = SteadyNow();
  unlink(job_.folder.result().c_str());
  const absl::Status status = SetUp(job_, services_, note_, stop_);
  *job_.launch.mutable_setup_time() = ToProto(SteadyNow() - start);
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(WriteRecord(job_.folder.launch(), job_.launch));
  return StartSupervisor(job_.folder, launcher_);
}

std::optional<v1::Outcome> Attempt::AwaitResult() {
  OpenLog();
  if (on_disk_) ReportHold();
  const bool ended = AwaitSupervisor(job_.folder, stop_, leave_, [this] {
    if (Exists(job_.folder.log())) shipper_->Wake();
    if (reconnected_.exchange(false)) shipper_->Recheck();
    ReportHold();
  });
  SetEnterable(false);
  if (!ended) return std::nullopt;
  ReportHold();
  return TakeResult();
}

v1::Outcome Attempt::TakeResult() {
  absl::StatusOr<v1::Outcome> result = ReadRecord<v1::Outcome>(job_.folder.result());
  const bool entered = Exists(job_.folder.entered());
  if (entered) note_("a shell was opened in this job, so its result is not cached");
  // What a shell left in a container has gone with it.
  if (!result.ok() || (entered && !job_.launch.has_container())) {
    absl::Status cleaned = NoteRemains(job_, EndRemains(job_));
    if (cleaned.ok()) cleaned = ReclaimFolders(job_);
    if (!cleaned.ok()) note_(std::string(cleaned.message()));
  }
  if (result.ok()) {
    result->set_entered(entered);
    return *std::move(result);
  }
  return Failure(v1::FAILURE_KIND_AGENT_LOST,
                 "the job's supervisor ended without a result: it was killed, or the host "
                 "restarted");
}

bool Attempt::UndoLaunch(const v1::Outcome& result) {
  if (!FailedForLackOfImage(result) || Exists(job_.folder.remains())) return false;
  // Set-up took the image for granted, and nothing of the job has run.
  services_.stores.images.ForgetAnswers();
  SettleResources();
  unlink(job_.folder.lock().c_str());
  job_.launch.Clear();
  return true;
}

bool Attempt::HasUploads(const v1::Outcome& result) const {
  return (Succeeded(result) && UsesRegistry(spec())) || !spec().outputs().empty();
}

void Attempt::Deliver(v1::Outcome& outcome) {
  Collect(job_, services_, note_, stop_, outcome);
  if (Succeeded(outcome) && UsesRegistry(spec())) PushImages(job_, note_, stop_, outcome);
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

bool Attempt::CloseLog(v1::Outcome& outcome) {
  if (leave_.raised()) return false;
  if (!Succeeded(outcome)) {
    outcome.set_message(log_->Mask(outcome.message()));
    note_(outcome.message());
  }
  *outcome.mutable_usage()->mutable_setup_time() = job_.launch.setup_time();
  outcome.mutable_usage()->set_downloaded_bytes(job_.launch.downloaded_bytes());
  outcome.set_log_bytes(shipper_->Finish());
  if (leave_.raised()) return false;
  DropLog();
  return true;
}

void Attempt::WriteOutcome(const v1::Outcome& outcome) {
  if (!WriteRecord(job_.folder.outcome(), outcome).ok()) {
    // A full disk is the likely cause, and this makes room.
    WarnOf(RemoveTree(job_.folder.job()));
    WarnOf(WriteRecord(job_.folder.outcome(), outcome));
  }
  SettleResources();
  if (Fetches(job_.spec()) || !outcome.outputs().empty()) services_.reporter.StoresChanged();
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

bool Attempt::CleanUp() {
  if (!OutlastRemains()) return false;
  // No process is left, so whatever fails here only takes room until the agent next tidies up.
  if (rebooted_) {
    WarnOf(EndRemains(job_));
  } else if (course_.launched() && job_.launch.has_container()) {
    const std::string& id = job_.assignment.attempt_id();
    WarnOf(EngineOf(job_).Remove(ContainerName(id), leave_.AsCancelled()));
    if (NeedsNetworkFilter(job_)) {
      WarnOf(EngineOf(job_).Remove(NetworkContainerName(id), leave_.AsCancelled()));
    }
  }
  active_ = false;
  services_.stores.trash.Discard(job_.folder.job());
  if (Fetches(job_.spec()) || !job_.spec().outputs().empty()) services_.stores.touched = true;
  if (job_.launch.has_bake() && services_.builder != nullptr) {
    const absl::Status pruned = services_.builder->Prune(leave_.AsCancelled());
    if (!leave_.raised()) WarnOf(Annotate(pruned, "cannot prune the build cache"));
  }
  return true;
}

bool Attempt::DeleteOnceForgotten() {
  dismissed_.Sleep(absl::InfiniteDuration());
  if (!forgotten_) return false;
  WarnOf(job_.folder.Remove());
  if (services_.deleted) services_.deleted();
  return true;
}

void Attempt::ReportHold() {
  if (!job_.spec().has_hold()) return;
  const auto pause = ReadRecord<records::Pause>(job_.folder.hold());
  std::optional<absl::Time> end;
  if (pause.ok() && HasSupervisor(job_.folder)) end = FromProto(pause->end_time());
  if (std::exchange(hold_end_, end) != end) course_.Report(v1::ATTEMPT_PHASE_RUNNING);
}

void Attempt::Report(v1::AttemptReport report) {
  if (hold_end_) {
    *report.mutable_hold_time_left() =
        ToProto(std::max(*hold_end_ - SteadyNow(), absl::ZeroDuration()));
  }
  services_.reporter.Report(report);
}

}  // namespace buildml::agent
