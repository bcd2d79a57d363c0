#include "agent/runners/bake/bake_runner.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/compile/calls.h"
#include "agent/compile/folder.h"
#include "agent/engine/buildkit/bake_file.h"
#include "agent/engine/buildkit/builder.h"
#include "agent/engine/buildkit/progress.h"
#include "agent/engine/containers/container.h"
#include "agent/engine/containers/engine.h"
#include "agent/os/files.h"
#include "agent/os/pipes.h"
#include "agent/runners/bake/bake_setup.h"
#include "agent/runners/bake/build_logins.h"
#include "agent/runners/bake/builder_container.h"
#include "agent/runners/bake/pod_builder.h"
#include "agent/setup/failures.h"
#include "agent/setup/logins.h"
#include "agent/setup/workspace_setup.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kDiskInterval = absl::Milliseconds(500);
// The most tries of a build that a registry fails for the moment. The builder keeps the steps that
// were done.
constexpr int kBuildTries = 3;
// How often a build may go on with new logins, and how long it waits for the agent to get them.
constexpr int kMostRenewals = 3;
constexpr absl::Duration kRenewalTimeout = absl::Minutes(3);

bool MayBeExpiredLogin(absl::string_view error) {
  return IsRefusal(error) || Mentions(error, {"failed to authorize", "authorization failed"});
}

class BakeRun {
 public:
  BakeRun(const Job& job, JobBuilder& builder, SupervisorPoller& poller, JobLog& log)
      : job_(job),
        bake_(job.launch.bake()),
        poller_(poller),
        log_(log),
        deadline_(SteadyNow() + job.timeout()),
        builder_(builder) {}

  absl::StatusOr<v1::Outcome> Run() {
    const absl::Status started = builder_.Start([this] {
      poller_.Wait(absl::InfinitePast());
      return MustStop();
    });
    absl::StatusOr<v1::Outcome> outcome = started.ok() ? BuildWithRetries() : ExplainStart(started);
    if (started.ok() && builder_.CheckRunning().ok()) TidyCache();
    // A builder that cannot be removed has been told to stop, and the HostCleaner removes it once
    // the engine works.
    if (const absl::Status removed = builder_.Remove(); !removed.ok()) {
      log_.WriteNote(absl::StrCat("warning: cannot remove the builder: ", removed.message()));
    }
    return outcome;
  }

 private:
  v1::Outcome ExplainStart(const absl::Status& error) {
    if (std::optional<v1::Outcome> stopped = ExplainStop()) return *stopped;
    return builder_.ExplainStart(error);
  }

  // Prunes and measures the build cache. If the job is asked to stop, gives up once `stop_grace`
  // has passed since this began.
  void TidyCache() {
    const absl::Time give_up = SteadyNow() + FromProto(job_.launch.stop_grace());
    const absl::Status tidied = builder_.Tidy([&] {
      poller_.Wait(absl::InfinitePast());
      return poller_.requested() != StopReason::kNone && SteadyNow() > give_up;
    });
    if (tidied.ok() || absl::IsCancelled(tidied)) return;
    log_.WriteNote(absl::StrCat("warning: cannot measure the build cache: ", tidied.message()));
  }

  absl::StatusOr<v1::Outcome> BuildWithRetries() {
    ASSIGN_OR_RETURN(output_, CreatePolledPipe());
    for (int tries = 1;; ++tries) {
      ASSIGN_OR_RETURN(v1::Outcome outcome, BuildWithRenewals());
      if (outcome.failure() != v1::FAILURE_KIND_REGISTRY || IsRefusal(outcome.message()) ||
          tries == kBuildTries) {
        Summarize(outcome);
        return outcome;
      }
      log_.WriteNote("a registry failed, and the build will be tried again");
      const absl::Time resume = SteadyNow() + absl::Seconds(tries);
      while (SteadyNow() < resume && poller_.requested() == StopReason::kNone) poller_.Wait(resume);
    }
  }

  // buildx keeps a login for as long as it runs, so new logins take a new call. The builder has the
  // steps that were done.
  absl::StatusOr<v1::Outcome> BuildWithRenewals() {
    while (true) {
      RETURN_IF_ERROR(Build({bake_.argv().begin(), bake_.argv().end()}));
      v1::Outcome outcome = Conclude();
      export_errors_ = progress_.export_errors();
      if (Succeeded(outcome)) {
        if (std::ranges::any_of(export_errors_, MayBeExpiredLogin) && RenewLogins()) ExportAgain();
        return outcome;
      }
      if (outcome.failure() != v1::FAILURE_KIND_REGISTRY || !MayBeExpiredLogin(outcome.message())) {
        return outcome;
      }
      if (!RenewLogins()) {
        if (poller_.requested() == StopReason::kNone) return outcome;
        return ToOutcome(job_, {.stop_reason = poller_.requested()});
      }
      log_.WriteNote("the registry's login has changed, and the build goes on with the new one");
    }
  }

  // Has the agent get the current logins, and returns whether one has changed.
  bool RenewLogins() {
    if (++renewals_ > kMostRenewals) return false;
    const absl::Time give_up = std::min(deadline_, SteadyNow() + kRenewalTimeout);
    const absl::StatusOr<bool> changed = RequestBuildLogins(job_, [&] {
      poller_.Wait(give_up);
      return poller_.requested() == StopReason::kNone && SteadyNow() < give_up;
    });
    if (!changed.ok() && poller_.requested() == StopReason::kNone) {
      log_.WriteNote(absl::StrCat("warning: ", changed.status().message()));
    }
    return changed.value_or(false);
  }

  // Repeats only the cache exports of a build that has succeeded. That build's result stands.
  void ExportAgain() {
    log_.WriteNote("the registry's login has changed, so the build cache is exported again");
    const Progress built = progress_;
    const absl::Status exported = [this]() -> absl::Status {
      std::vector<std::string> argv(bake_.argv().begin(), bake_.argv().end());
      std::string& file = *std::next(std::ranges::find(argv, "--file"));
      ASSIGN_OR_RETURN(const std::string whole, ReadFile(file));
      ASSIGN_OR_RETURN(const std::string exports, CacheExportFile(whole));
      file = job_.folder.bake() / "exports.json";
      RETURN_IF_ERROR(WriteFile(file, exports, 0600));
      return Build(std::move(argv));
    }();
    if (!exported.ok()) log_.WriteNote(absl::StrCat("warning: ", exported.message()));
    if (exported.ok() && status_ == 0) export_errors_ = progress_.export_errors();
    progress_ = built;
    status_ = 0;
  }

  absl::Status Build(std::vector<std::string> argv) {
    const Command command = builder_.ClientCommand(job_, std::move(argv));
    const int out = output_.write.get();
    ASSIGN_OR_RETURN(Process buildx, Process::Start(command, {.out = out, .err = out}));
    progress_ = {};
    status_.reset();
    while (!status_ && !MustStop()) Follow(buildx, std::min(deadline_, next_disk_check_));
    // Interrupting buildx is enough to stop the build, because BuildKit kills the steps of a client
    // that is interrupted or gone.
    if (!status_) buildx.SignalGroup(SIGINT);
    const absl::Time end_of_grace = SteadyNow() + FromProto(job_.launch.stop_grace());
    while (!status_ && SteadyNow() < end_of_grace) Follow(buildx, end_of_grace);
    return absl::OkStatus();
  }

  void Follow(Process& buildx, absl::Time until) {
    poller_.Wait(until, {output_.read.get(), buildx.exit_fd()});
    status_ = buildx.Wait(absl::ZeroDuration());
    std::string bytes;
    do {
      bytes = ReadReady(output_.read.get());
      log_.Write(bytes);
      progress_.Read(bytes);
    } while (status_ && !bytes.empty());
  }

  bool MustStop() {
    const absl::Time now = SteadyNow();
    stop_reason_ = poller_.requested();
    if (stop_reason_ == StopReason::kNone && now >= deadline_)
      stop_reason_ = StopReason::kTimeLimit;
    if (now >= next_disk_check_) {
      CheckDisk();
      builder_.KeepUp();
      next_disk_check_ = now + kDiskInterval;
    }
    return stop_reason_ != StopReason::kNone || low_disk_;
  }

  void CheckDisk() {
    low_disk_ = FindLowDisk({bake_.disks().begin(), bake_.disks().end()},
                            Bytes(bake_.min_free_disk_bytes()));
  }

  // The failure, if time, a request, the disk or memory has ended the build.
  std::optional<v1::Outcome> ExplainStop() {
    if (stop_reason_ == StopReason::kTimeLimit) {
      return Failure(v1::FAILURE_KIND_TIME_LIMIT,
                     "the build ran past its time limit of " + HumanDuration(job_.timeout()));
    }
    if (stop_reason_ != StopReason::kNone) return ToOutcome(job_, {.stop_reason = stop_reason_});
    if (!low_disk_) CheckDisk();
    if (low_disk_) {
      return PossibleHostFault(v1::FAILURE_KIND_DISK_LIMIT,
                               absl::StrCat("the build was stopped for low disk: less than ",
                                            FormatBytes(Bytes(bake_.min_free_disk_bytes())),
                                            " is free in ", Printable(low_disk_->string())));
    }
    if (builder_.RanOutOfMemory() && !RecoveredFromMemoryKills()) {
      const int64_t limit = job_.assignment.grant().memory_limit_bytes();
      return Failure(
          v1::FAILURE_KIND_OUT_OF_MEMORY,
          absl::StrCat("the build ran out of memory",
                       limit > 0 ? " at its limit of " + FormatBytes(Bytes(limit)) : ""));
    }
    return std::nullopt;
  }

  // Whether the kernel seems to have killed only compilers that then succeeded with more room.
  // Docker says that there were kills, but not how many.
  bool RecoveredFromMemoryKills() {
    const CompileCalls calls = ReadCompileCalls(job_.folder, [](absl::string_view) { return ""; });
    return calls.recovered_kills > 0 && calls.recovered_kills == calls.use.memory_retries() &&
           builder_.CheckRunning().ok() &&
           !absl::EndsWith(progress_.error(), absl::StrCat("exit code: ", kKilledStatus));
  }

  v1::Outcome Conclude() {
    if (stop_reason_ == StopReason::kNone && status_ == 0) return {};
    if (std::optional<v1::Outcome> stopped = ExplainStop()) return *stopped;
    // Checks the builder before reading buildx's error, which can say almost anything when that is
    // going down.
    if (std::optional<v1::Outcome> fault = builder_.FindFault()) return *fault;
    return ExplainFailedBuild(progress_, status_.value_or(0));
  }

  void Summarize(v1::Outcome& outcome) {
    outcome.set_exit_code(status_.value_or(kKilledStatus));
    v1::BuildCacheUse& use = *outcome.mutable_build_cache() = bake_.cache();
    progress_.CountSteps(use);
    if (!Succeeded(outcome)) return;
    const auto& left_out = job_.spec().bake().warnings();
    std::vector<std::string> warnings(left_out.begin(), left_out.end());
    for (const std::string& error : export_errors_) {
      warnings.push_back(log_.Mask("a build cache was not exported: " + error));
      log_.WriteNote("warning: " + warnings.back());
    }
    warnings.resize(std::min<size_t>(warnings.size(), 20));
    use.mutable_warnings()->Assign(warnings.begin(), warnings.end());
    log_.WriteNote(
        absl::StrCat(use.cached_steps(), " of ", Count(use.steps(), "build step"), " cached"));
  }

  const Job& job_;
  const records::Bake& bake_;
  SupervisorPoller& poller_;
  JobLog& log_;
  const absl::Time deadline_;
  JobBuilder& builder_;
  Pipe output_;

  Progress progress_;
  std::vector<std::string> export_errors_;
  int renewals_ = 0;
  std::optional<int> status_;
  StopReason stop_reason_ = StopReason::kNone;
  std::optional<Path> low_disk_;
  absl::Time next_disk_check_ = absl::InfinitePast();
};

// The failure for an `error` of BuildKit. A full disk or a broken connection may be over by now, so
// it is worth a retry. A step's own error ends with its exit code, whatever it quotes.
v1::Outcome BuildFailure(absl::string_view error, const std::string& message) {
  if (absl::EndsWith(error, "no space left on device")) {
    return PossibleHostFault(v1::FAILURE_KIND_DISK_LIMIT, message);
  }
  const v1::FailureKind kind = BuildFailureKind(error);
  const bool broke_off = kind == v1::FAILURE_KIND_SCRIPT &&
                         !Mentions(error, {"did not complete successfully: exit code"}) &&
                         Mentions(error, {"error reading from server", "code = unavailable"});
  return broke_off ? PossibleHostFault(kind, message) : Failure(kind, message);
}

}  // namespace

absl::Status BakeRunner::SetUp(Job& job, const AttemptDeps& deps, const Note& note,
                               const Interrupt& stop) const {
  *job.launch.mutable_stop_grace() = ToProto(deps.settings.stop_grace);
  job.launch.set_workdir(job.folder.workspace());
  RETURN_IF_ERROR(WorkspaceSetup(job, deps, note, stop).WriteSourceAndInputs());
  RETURN_IF_ERROR(MakeCompileFolder(job, deps.reporter.CurrentHost()));
  if (pod_folder_.empty()) return SetUpBake(job, deps, note, stop);
  return SetUpPodBake(job, deps, pod_folder_, note, stop);
}

absl::StatusOr<ShellCommand> BakeRunner::Shell(const Job&, const ShellOptions&) const {
  return absl::FailedPreconditionError("a bake job runs in BuildKit, which has no shell");
}

absl::StatusOr<std::optional<Gateway>> BakeRunner::OpenGateway(Job&) const {
  return std::optional<Gateway>();
}

absl::StatusOr<v1::Outcome> BakeRunner::Run(const Job& job, SupervisorPoller& poller,
                                            JobLog& log) const {
  if (job.launch.in_pod()) {
    PodBuilder builder(job);
    return BakeRun(job, builder, poller, log).Run();
  }
  BuilderContainer builder(job);
  return BakeRun(job, builder, poller, log).Run();
}

void BakeRunner::AnswerRequests(const Job& job, const AttemptDeps& deps,
                                const Interrupt& stop) const {
  AnswerLoginRequest(job, LoginsFromServer(job.assignment, job.folder, deps.server), stop);
}

void BakeRunner::RememberCaches(const Job& job, const AttemptDeps& deps) const {
  const v1::JobSpec& spec = job.spec();
  if (spec.bake().builder_cache().empty() || deps.builder == nullptr) return;
  // A helper's layers are in a volume that no job uses.
  if (job.assignment.helper()) return;
  v1::HostCache cache;
  cache.set_repository(spec.repository());
  cache.set_scope(spec.scope());
  cache.set_name(spec.bake().builder_cache());
  deps.builder->Remember(cache);
}

absl::Status BakeRunner::TrimCaches(const Job& job, const AttemptDeps& deps,
                                    const Cancelled& cancelled) const {
  // There is nothing to prune if set-up failed before it planned the build.
  if (!job.launch.has_bake() || deps.builder == nullptr) return absl::OkStatus();
  return Annotate(deps.builder->Prune(cancelled), "cannot prune the build cache");
}

v1::Outcome ExplainFailedBuild(const Progress& progress, int status) {
  if (const std::string& error = progress.error(); !error.empty()) {
    return BuildFailure(error, "the build failed: " + error);
  }
  const std::string ended =
      absl::StrCat("buildx ended with status ", status,
                   progress.crash().empty() ? " and no reason" : ": ", progress.crash());
  if (const std::string& error = progress.step_error(); !error.empty()) {
    return BuildFailure(error, absl::StrCat("the build failed: ", error, "; then ", ended));
  }
  return PossibleHostFault(v1::FAILURE_KIND_SCRIPT, ended);
}

v1::FailureKind BuildFailureKind(absl::string_view error) {
  // A failed step is checked first, because its error quotes the user's command, which could match
  // the phrases below.
  if (Mentions(error, {"did not complete successfully: exit code"})) return v1::FAILURE_KIND_SCRIPT;
  if (absl::EndsWith(error, "cannot allocate memory")) return v1::FAILURE_KIND_OUT_OF_MEMORY;
  if (Mentions(error, {"failed to resolve source metadata", "httpreadseeker", "failed to authorize",
                       "failed to do request", "pull access denied"})) {
    return v1::FAILURE_KIND_REGISTRY;
  }
  return v1::FAILURE_KIND_SCRIPT;
}

}  // namespace buildml::agent
