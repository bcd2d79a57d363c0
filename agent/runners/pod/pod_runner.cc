#include "agent/runners/pod/pod_runner.h"

#include "absl/strings/str_cat.h"
#include "agent/os/account.h"
#include "agent/os/files.h"
#include "agent/os/job_memory.h"
#include "agent/os/local_sockets.h"
#include "agent/os/own_process.h"
#include "agent/os/pipes.h"
#include "agent/runners/container/wrapper_host.h"
#include "agent/setup/environment.h"
#include "agent/setup/failures.h"
#include "agent/setup/workspace_setup.h"
#include "common/api/pod_link.h"
#include "common/api/terms.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The longest wait for buildml-pod, which set-up has heard from, to call the supervisor.
constexpr absl::Duration kCallTimeout = absl::Minutes(1);

// The copy of buildml-pod that the agent's container runs. The job can see the other.
Path OwnPodProgram(const Job& job) { return job.folder.root() / pod_link::kProgram; }

// A cache that cannot be given is only noted, since a volume may let every user write and nobody
// change an owner.
void GiveCaches(const Job& job, FileOwner owner, const Note& note, const Interrupt& stop) {
  if (!IsRoot()) return;
  for (const records::CacheMount& cache : job.launch.caches()) {
    if (UserOwning(cache.folder()) == owner.user) continue;
    const absl::Status given = GiveTree(cache.folder(), owner, stop.AsCancelled());
    if (given.ok() || stop.raised()) continue;
    note(absl::StrCat("warning: cannot give the cache at ", Printable(cache.target()),
                      " to the job's user: ", given.message()));
  }
}

// The supervisor's side of one job. The job's container ends when this object is destroyed.
class PodRun final : private WrapperHost::Container {
 public:
  PodRun(const Job& job, SupervisorPoller& poller) : job_(job), poller_(poller) {}

  absl::StatusOr<v1::Outcome> Run(JobLog& log) {
    RETURN_IF_ERROR(wrapper_.Prepare());
    RETURN_IF_ERROR(Connect());
    ScriptSequence scripts(job_, wrapper_, poller_, log);
    ASSIGN_OR_RETURN(Observed observed, wrapper_.Follow(scripts));
    const bool ended_early = wrapper_.EndedEarly(observed);
    if (ended_early) observed.killed_for_memory = killed_for_memory_;
    v1::Outcome outcome =
        ended_early && !killed_for_memory_
            ? Failure(v1::FAILURE_KIND_AGENT_LOST, "the job's container ended while the job ran")
            : ToOutcome(job_, observed);
    scripts.Describe(outcome);
    poller_.EndOutput();
    if (wrapper_.filter_killed()) poller_.WriteNote(kFilterKilledNote);
    if (ended_early && killed_for_memory_) {
      poller_.WriteNote("the kernel ended the whole container, so no further script could run");
    }
    poller_.CheckLast(!Succeeded(outcome));
    return outcome;
  }

 private:
  // Gives buildml-pod the log's pipe. If that fails, the container counts as ended.
  absl::Status Connect() {
    ASSIGN_OR_RETURN(const Fd listener,
                     ListenInFolder(job_.folder.control() / pod_link::kSupervisorSocket));
    if (!WaitForInput({listener.get()}, kCallTimeout).ready(0)) return absl::OkStatus();
    Fd connection = AcceptConnection(listener.get());
    LimitWaits(connection.get(), kCallTimeout);
    // The job's user opens the pipe again for /dev/stdout.
    RETURN_IF_ERROR(SetFileMode(absl::StrCat("/proc/self/fd/", poller_.output_fd()), 0622));
    if (!pod_link::Send(connection.get(), {}, {poller_.output_fd()})) return absl::OkStatus();
    std::optional<pod_link::Message> answer = pod_link::Receive(connection.get());
    if (!answer) return absl::OkStatus();
    if (answer->descriptors.size() == 1) {
      kill_counter_ = Fd(std::exchange(answer->descriptors, {})[0]);
    }
    kills_before_ = ReadMemoryKills(kill_counter_.get());
    connection_ = std::move(connection);
    return absl::OkStatus();
  }

  int descriptor() const override { return connection_.get(); }

  bool HasEnded() override {
    if (connection_.valid() && !WaitForInput({descriptor()}, absl::ZeroDuration()).ready(0)) {
      return false;
    }
    // The counter is read at once, since the runtime is about to remove its cgroup. Under cgroup v2
    // the kubelet has the kernel kill all of a container for memory, so the wrapper cannot tell.
    killed_for_memory_ = kills_before_ && ReadMemoryKills(kill_counter_.get()) > kills_before_;
    return true;
  }

  const Job& job_;
  SupervisorPoller& poller_;
  WrapperHost wrapper_{job_, poller_, *this};
  Fd connection_;
  Fd kill_counter_;
  std::optional<int64_t> kills_before_;
  bool killed_for_memory_ = false;
};

}  // namespace

absl::Status PodRunner::SetUp(Job& job, const AttemptDeps& deps, const Note& note,
                              const Interrupt& stop) const {
  job.launch.set_in_pod(true);
  WorkspaceSetup setup(job, deps, note, stop);
  RETURN_IF_ERROR(setup.PlanScripts(ContainerView()));
  // The device plugin has given the container its devices, and their variables.
  ASSIGN_OR_RETURN(const auto variables, JobVariables(job, ContainerView(), {}));
  job.launch.mutable_env()->insert(variables.begin(), variables.end());
  RETURN_IF_ERROR(setup.WriteFiles(ContainerView(), [&](const v1::HostCache& cache) {
    return container_->caches().Acquire(job.spec(), cache, stop.AsCancelled());
  }));
  container_->caches().StartSweep();
  RETURN_IF_ERROR(WritePodProgram(OwnPodProgram(job)));

  ASSIGN_OR_RETURN(const FileOwner owner, container_->Admit(job.spec().container(), note, stop));
  if (!IsRoot() && owner.user != OwnUserId()) {
    return AsRefusedByHost(absl::FailedPreconditionError(absl::StrCat(
        "the job's container runs as the user ", owner.user, " and the agent's as ", OwnUserId(),
        ", so they cannot share files; give both one runAsUser in the pool's Pod template")));
  }
  GiveCaches(job, owner, note, stop);
  return ShareJobFiles(job, container_->shared(), owner, stop.AsCancelled());
}

absl::StatusOr<ShellCommand> PodRunner::Shell(const Job& job, const ShellOptions& options) const {
  if (!Exists(job.folder.started())) {
    return absl::UnavailableError("the job's container is still starting");
  }
  std::vector<std::string> argv = {OwnPodProgram(job), "shell", job.folder.control(),
                                   options.term.value_or("")};
  const std::vector<std::string> shell = ShellBesideWrapper(options);
  argv.insert(argv.end(), shell.begin(), shell.end());
  return ShellCommand{.command = {.argv = std::move(argv)}};
}

absl::StatusOr<std::optional<Gateway>> PodRunner::OpenGateway(Job&) const {
  return absl::FailedPreconditionError("a Pod has no container engine");
}

absl::StatusOr<v1::Outcome> PodRunner::Run(const Job& job, SupervisorPoller& poller,
                                           JobLog& log) const {
  return PodRun(job, poller).Run(log);
}

}  // namespace buildml::agent
