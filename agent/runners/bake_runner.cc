#include "agent/runners/bake_runner.h"

#include <algorithm>
#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/bake/builder.h"
#include "agent/bake/progress.h"
#include "agent/runners/engine.h"
#include "agent/state/files.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kDiskInterval = absl::Milliseconds(500);
// Of a build that a registry fails for the moment. The builder keeps the steps that were done.
constexpr int kBuildTries = 3;

class BakeRun {
 public:
  BakeRun(const Job& job, Watch& watch, JobLog& log)
      : job_(job),
        bake_(job.launch.bake()),
        watch_(watch),
        log_(log),
        deadline_(SteadyNow() + job.timeout()) {}

  absl::StatusOr<v1::Outcome> Run() {
    ASSIGN_OR_RETURN(output_, CreatePolledPipe());
    for (int tries = 1;; ++tries) {
      RETURN_IF_ERROR(Build());
      v1::Outcome outcome = Conclude();
      if (outcome.failure() != v1::FAILURE_KIND_REGISTRY || IsRefusal(progress_.error()) ||
          tries == kBuildTries) {
        Summarize(outcome);
        return outcome;
      }
      log_.WriteNote("a registry failed, and the build will be tried again");
      const absl::Time resume = SteadyNow() + absl::Seconds(tries);
      while (SteadyNow() < resume && watch_.requested() == Halt::kNone) watch_.Wait(resume);
    }
  }

 private:
  absl::Status Build() {
    Command command = {.argv = {bake_.argv().begin(), bake_.argv().end()},
                       .env = {job_.launch.env().begin(), job_.launch.env().end()},
                       .inherit_env = false,
                       .directory = job_.launch.workdir()};
    const int out = output_.write.get();
    ASSIGN_OR_RETURN(Process buildx, Process::Start(command, {.out = out, .err = out}));
    progress_ = {};
    status_.reset();
    while (!status_ && !MustStop()) Follow(buildx, std::min(deadline_, next_disk_check_));
    // BuildKit kills the steps of a client that is interrupted, or that has gone.
    if (!status_) buildx.SignalGroup(SIGINT);
    const absl::Time end_of_grace = SteadyNow() + FromProto(job_.launch.stop_grace());
    while (!status_ && SteadyNow() < end_of_grace) Follow(buildx, end_of_grace);
    return absl::OkStatus();
  }

  void Follow(Process& buildx, absl::Time until) {
    watch_.Wait(until, {output_.read.get(), buildx.exit_fd()});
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
    halt_ = watch_.requested();
    if (halt_ == Halt::kNone && now >= deadline_) halt_ = Halt::kTimeLimit;
    if (now >= next_disk_check_) {
      CheckDisk();
      next_disk_check_ = now + kDiskInterval;
    }
    return halt_ != Halt::kNone || low_disk_;
  }

  void CheckDisk() {
    low_disk_ = FindLowDisk({bake_.disks().begin(), bake_.disks().end()},
                            Bytes(bake_.min_free_disk_bytes()));
  }

  v1::Outcome Conclude() {
    if (halt_ == Halt::kTimeLimit) {
      return Failure(v1::FAILURE_KIND_TIME_LIMIT,
                     "the build ran past its time limit of " + HumanDuration(job_.timeout()));
    }
    if (halt_ != Halt::kNone) return Judge(job_, {.halt = halt_});
    if (status_ == 0) return {};
    if (!low_disk_) CheckDisk();
    if (low_disk_) {
      return Failure(v1::FAILURE_KIND_HOST_FAULT,
                     absl::StrCat("the build was stopped for low disk: less than ",
                                  FormatBytes(Bytes(bake_.min_free_disk_bytes())), " is free in ",
                                  Printable(low_disk_->string())));
    }
    // A daemon that is going down fails its builds in all sorts of words.
    const absl::Status daemon = Engine("docker", FromProto(bake_.engine_timeout())).Check({});
    if (!daemon.ok()) {
      return Failure(v1::FAILURE_KIND_HOST_FAULT,
                     absl::StrCat("docker stopped working during the build: ", daemon.message()));
    }
    const std::string& error = progress_.error();
    if (error.empty()) {
      return Failure(
          v1::FAILURE_KIND_HOST_FAULT,
          absl::StrCat("buildx ended with status ", status_.value_or(0), " and no reason"));
    }
    return Failure(BuildFailureKind(error), "the build failed: " + error);
  }

  void Summarize(v1::Outcome& outcome) {
    outcome.set_exit_code(status_.value_or(128 + SIGKILL));
    v1::BuildCacheUse& use = *outcome.mutable_build_cache() = bake_.cache();
    progress_.CountSteps(use);
    if (!Succeeded(outcome)) return;
    const auto& left_out = job_.spec().bake().warnings();
    std::vector<std::string> warnings(left_out.begin(), left_out.end());
    for (const std::string& error : progress_.export_errors()) {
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
  Watch& watch_;
  JobLog& log_;
  const absl::Time deadline_;
  Pipe output_;

  Progress progress_;
  std::optional<int> status_;
  Halt halt_ = Halt::kNone;
  std::optional<Path> low_disk_;
  absl::Time next_disk_check_ = absl::InfinitePast();
};

}  // namespace

absl::StatusOr<v1::Outcome> RunBake(const Job& job, Watch& watch, JobLog& log) {
  return BakeRun(job, watch, log).Run();
}

v1::FailureKind BuildFailureKind(absl::string_view error) {
  // The rest of such an error quotes the user's command.
  if (Mentions(error, {"did not complete successfully: exit code"})) return v1::FAILURE_KIND_SCRIPT;
  if (absl::EndsWith(error, "cannot allocate memory")) return v1::FAILURE_KIND_OUT_OF_MEMORY;
  if (Mentions(error, {"error reading from server", "code = unavailable", "docker daemon",
                       "no space left on device", "no builder \""})) {
    return v1::FAILURE_KIND_HOST_FAULT;
  }
  if (Mentions(error, {"failed to resolve source metadata", "httpreadseeker", "failed to authorize",
                       "failed to do request", "pull access denied"})) {
    return v1::FAILURE_KIND_REGISTRY;
  }
  return v1::FAILURE_KIND_SCRIPT;
}

}  // namespace buildml::agent
