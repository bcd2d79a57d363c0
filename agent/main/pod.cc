#include "agent/main/pod.h"

#include <cstdlib>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/attempt/attempt_table.h"
#include "agent/connection/cache_connection.h"
#include "agent/connection/pod_reporter.h"
#include "agent/connection/server_connection.h"
#include "agent/connection/shells.h"
#include "agent/os/files.h"
#include "agent/os/resource_limits.h"
#include "agent/runners/pod/job_container.h"
#include "common/api/pod_contract.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/program.h"
#include "common/base/service.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// Where Kubernetes takes a container's termination message from.
constexpr char kTerminationLog[] = "/dev/termination-log";
// How long an attempt that nobody awaits gets, after its scripts, to tidy the caches.
constexpr absl::Duration kTidyingTime = absl::Seconds(3);

// Ends the process without waiting for its threads. The kubelet deletes its files.
[[noreturn]] void ExitPod(int status, absl::string_view why) {
  status == pod_contract::kDone ? LogInfo(why) : LogError(why);
  if (status != pod_contract::kDone && Exists(kTerminationLog)) {
    WriteFile(kTerminationLog, Printable(why)).IgnoreError();
  }
  std::_Exit(status);
}

// The place of `mount`, one of pod_contract's paths.
Path VolumePath(const PodFlags& flags, const Path& mount) {
  return flags.volumes / mount.filename();
}

// The parts of the agent that one attempt needs. Nothing is kept for a next one, so the stores have
// no room. Its methods end the process, and it is never destroyed.
class PodAgent {
 public:
  PodAgent(const Path& state_dir, const AttemptSettings& settings, JobContainer& container,
           rpc::Connection server)
      : attempts_folder_(state_dir / "attempts"),
        stores_(state_dir, Bytes()),
        connection_(std::move(server)),
        cache_server_(ConnectToCache(connection_.connection())),
        reporter_(reports_,
                  [](const std::string& why) { ExitPod(pod_contract::kInterrupted, why); }),
        attempts_(attempts_folder_,
                  {.settings = settings,
                   .server = connection_,
                   .reporter = reporter_,
                   .stores = stores_,
                   .engine = nullptr,
                   .cache_server = cache_server_.get()},
                  /*ephemeral=*/true, &container),
        shells_(connection_.connection(), attempts_) {}

  // Holds the stream until the server has no more use for this Pod.
  [[noreturn]] void Run() {
    v1::Hello hello;
    hello.set_protocol_version(kProtocolVersion);
    hello.set_program_version(ProgramVersion());
    const absl::Status refusal = connection_.Run(
        hello, reports_, [this](const v1::AttachResponse& orders) { HandleOrders(orders); },
        /*gives_way=*/true);
    // The credential ends with the attempt, so a stream that broke can miss the `forget`.
    const bool is_done = refusal.ok() || (absl::IsUnauthenticated(refusal) &&
                                          reporter_.phase() == v1::ATTEMPT_PHASE_ENDED);
    StopAbandonedJob();
    if (is_done) ExitPod(pod_contract::kDone, "the server is done with this Pod");
    ExitPod(pod_contract::kRefused, refusal.message());
  }

  // Stops the job for `why`, unless its scripts are over. Thread-safe.
  void Interrupt(const std::string& why) {
    const absl::MutexLock lock(&mutex_);
    if (attempt_id_.empty()) ExitPod(pod_contract::kInterrupted, why);
    reporter_.SetInterrupted(why);
    v1::AttachResponse orders;
    orders.add_stop(attempt_id_);
    (*orders.mutable_stop_reasons())[attempt_id_] = why;
    attempts_.HandleOrders(orders, [](const std::string&) {});
  }

 private:
  void HandleOrders(const v1::AttachResponse& orders) {
    {
      const absl::MutexLock lock(&mutex_);
      if (attempt_id_.empty() && !orders.start().empty()) {
        attempt_id_ = orders.start(0).attempt_id();
      }
      if (!orders.stop().empty() || !orders.forget().empty()) reporter_.SetStoppedByServer();
      attempts_.HandleOrders(orders, [](const std::string&) {});
    }
    for (const v1::ShellOrder& order : orders.shells()) shells_.Open(order);
    if (!orders.forget().empty()) return connection_.Close();
    // Once the job runs, its supervisor sees the container end.
    if (const v1::PodStatus& pod = orders.pod();
        !pod.job_end().empty() && reporter_.phase() < v1::ATTEMPT_PHASE_RUNNING) {
      Interrupt(absl::StrCat("the job's container ended before the job could start: ",
                             pod.job_end(), ", with status ", pod.job_exit_code()));
    }
  }

  // Stops a job whose outcome is not wanted, and waits for its `finally`.
  void StopAbandonedJob() {
    absl::ReleasableMutexLock lock(&mutex_);
    const std::string id = attempt_id_;
    lock.Release();
    if (id.empty() || reporter_.phase() == v1::ATTEMPT_PHASE_ENDED) return;
    LogInfo("stopping the job, whose outcome the server does not want");
    reporter_.SetStoppedByServer();
    v1::AttachResponse orders;
    orders.add_stop(id);
    attempts_.HandleOrders(orders, [](const std::string&) {});
    // The attempt may never end, since the server no longer takes its log.
    absl::Time deadline = SteadyNow() + kTidyingTime;
    while (reporter_.phase() != v1::ATTEMPT_PHASE_ENDED && SteadyNow() < deadline) {
      absl::SleepFor(absl::Milliseconds(50));
      if (Runners::MayBeUsing(AttemptFolder(attempts_folder_ / id))) {
        deadline = SteadyNow() + kTidyingTime;
      }
    }
  }

  const Path attempts_folder_;
  Stores stores_;
  ReportQueue reports_;
  ServerConnection connection_;
  const std::unique_ptr<CacheServer> cache_server_;
  PodReporter reporter_;
  AttemptTable attempts_;
  Shells shells_;

  // Held while orders are applied, so that an interruption cannot miss an attempt that is starting.
  absl::Mutex mutex_;
  // Empty until the order has come.
  std::string attempt_id_ ABSL_GUARDED_BY(mutex_);
};

absl::StatusOr<absl::Duration> DurationFlag(const char* flag, const std::string& text) {
  const absl::StatusOr<absl::Duration> duration = ParseDuration(text);
  RETURN_IF_ERROR(Annotate(duration.status(), flag));
  return *duration;
}

absl::Status MakePodStateFolder(const Path& state_dir) {
  if (!MayUseFolder(state_dir)) {
    return absl::FailedPreconditionError(
        absl::StrCat("no writable volume is mounted at ", state_dir.string(),
                     "; `buildagent-ml pod` is for the Pods that `buildagent-ml cluster` makes"));
  }
  for (const char* name : {"artifacts", "attempts", "compiles", "mirrors", "tmp"}) {
    RETURN_IF_ERROR(MakeFolder(state_dir / name, 0700));
  }
  // The container's root may be read-only.
  setenv("TMPDIR", (state_dir / "tmp").c_str(), 1);
  return absl::OkStatus();
}

// Returns only if the agent cannot start.
absl::Status RunPodAgent(const PodFlags& flags, const Service& service) {
  AttemptSettings settings;
  ASSIGN_OR_RETURN(settings.stop_grace,
                   DurationFlag(pod_contract::kStopGraceFlag, flags.stop_grace));
  ASSIGN_OR_RETURN(settings.finally_timeout,
                   DurationFlag(pod_contract::kFinallyTimeoutFlag, flags.finally_timeout));
  CacheVolume caches = {.root = VolumePath(flags, pod_contract::kCacheVolumeMount),
                        .copies = flags.cache_copies};
  ASSIGN_OR_RETURN(caches.retention,
                   DurationFlag(pod_contract::kCacheRetentionFlag, flags.cache_retention));
  const Path state_dir = VolumePath(flags, pod_contract::kFilesMount);
  RETURN_IF_ERROR(MakePodStateFolder(state_dir));
  JobContainer container({.link = VolumePath(flags, pod_contract::kLinkMount),
                          .shared = state_dir / pod_contract::kSharedFolder,
                          .caches = std::move(caches)});
  ASSIGN_OR_RETURN(const std::string credential,
                   rpc::ReadTokenFile(VolumePath(flags, pod_contract::kCredentialMount) /
                                      pod_contract::kCredentialKey));
  // The first process to call owns the attempt, so the Pod's Secret alone is then worth nothing.
  ASSIGN_OR_RETURN(rpc::Connection server,
                   rpc::Connection::Open(flags.server, credential + "." + RandomHex(16)));
  PodAgent agent(state_dir, settings, container, std::move(server));
  std::thread([&agent] { agent.Run(); }).detach();
  while (true) {
    service.Run({});
    agent.Interrupt("Kubernetes is stopping the job's Pod");
  }
}

}  // namespace

void ServePod(const PodFlags& flags) {
  const Service service;
  AllowManyOpenFiles();
  if (flags.log_format == "json") UseJsonLog();
  ExitPod(pod_contract::kBadPod, RunPodAgent(flags, service).message());
}

}  // namespace buildml::agent
