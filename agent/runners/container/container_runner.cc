#include "agent/runners/container/container_runner.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "absl/strings/str_cat.h"
#include "agent/engine/commit_image/snapshot.h"
#include "agent/engine/containers/container.h"
#include "agent/engine/containers/controllers.h"
#include "agent/engine/containers/engine.h"
#include "agent/engine/containers/kernel_options.h"
#include "agent/engine/containers/network_filter.h"
#include "agent/engine/gateway/engine_access.h"
#include "agent/host/volumes.h"
#include "agent/os/files.h"
#include "agent/os/machine.h"
#include "agent/os/pipes.h"
#include "agent/runners/container/container_commit.h"
#include "agent/runners/container/wrapper_host.h"
#include "agent/runners/supervisor/script_sequence.h"
#include "agent/setup/failures.h"
#include "agent/setup/image.h"
#include "agent/setup/workspace_setup.h"
#include "common/api/terms.h"
#include "common/base/log.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

constexpr size_t kKeptBytes = 4096;

void KeepEnd(std::string& text) {
  if (text.size() > kKeptBytes) text.erase(0, text.size() - kKeptBytes);
}

// Fails if this host lacks one of `container.devices`. A name that is no path, as CDI's are, is
// left to the engine.
absl::Status CheckNamedDevices(const v1::ContainerSettings& settings) {
  for (const std::string& device : settings.devices()) {
    const std::string path = device.substr(0, device.find(':'));
    std::error_code error;
    if (!path.starts_with('/') || std::filesystem::exists(path, error) || error) continue;
    return AsMissingPath(absl::NotFoundError(
        absl::StrCat("container.devices: ", Printable(path), " does not exist on this host")));
  }
  return absl::OkStatus();
}

// One attached "ENGINE run".
class ContainerRun final : private WrapperHost::Container {
 public:
  ContainerRun(const Job& job, SupervisorPoller& poller) : job_(job), poller_(poller) {}

  absl::StatusOr<v1::Outcome> Run(JobLog& log) {
    const absl::StatusOr<JobNetwork> network = PrepareNetwork();
    if (Requested() || !network.ok()) {
      // An error can be ignored: the filter's container runs nothing of the job's, and the agent
      // tries the removal again.
      RemoveContainer(job_).IgnoreError();
      if (Requested()) return ToOutcome(job_, {.stop_reason = poller_.requested()});
      return network.status();
    }
    RETURN_IF_ERROR(StartContainer(*network));
    ScriptSequence scripts(job_, wrapper_, poller_, log);
    const absl::StatusOr<Observed> observed = wrapper_.Follow(scripts);
    v1::Outcome outcome = observed.ok() ? Conclude(*observed)
                                        : Failure(v1::FAILURE_KIND_HOST_FAULT,
                                                  std::string(observed.status().message()));
    scripts.Describe(outcome);
    client_.reset();
    poller_.EndOutput();
    if (wrapper_.filter_killed()) poller_.WriteNote(kFilterKilledNote);
    if (Succeeded(outcome) && job_.spec().has_commit_image()) {
      outcome.MergeFrom(CommitContainer(job_, poller_));
    }
    poller_.CheckLast(!Succeeded(outcome));
    const bool exited = observed.ok() && !wrapper_.lost() && exit_status_ == 0;
    if (exited && poller_.requested() == StopReason::kNone && !wrapper_.stopped_any() &&
        !job_.spec().has_commit_image()) {
      return outcome;
    }
    const absl::Status removed = RemoveContainer(job_);
    // A failed removal is reported only if the container started. Otherwise the failure to start
    // says more.
    if (wrapper_.entered()) RETURN_IF_ERROR(NoteLeftovers(job_, removed));
    return outcome;
  }

 private:
  absl::StatusOr<JobNetwork> PrepareNetwork() {
    if (!NeedsNetworkFilter(job_)) return JobNetwork::kAsAsked;
    absl::StatusOr<NetworkFilter> filter = NetworkFilter::Start(job_, [this] {
      poller_.Wait(absl::InfinitePast());
      return Requested();
    });
    if (filter.ok()) {
      network_filter_ = *std::move(filter);
      poller_.WriteNote(
          "this run is not protected, so its host and link-local addresses are closed to it");
      return JobNetwork::kFiltered;
    }
    if (!absl::IsFailedPrecondition(filter.status())) return filter.status();
    const bool fork = job_.spec().scope().starts_with(kForkScopePrefix);
    poller_.WriteNote(absl::StrCat(
        fork ? "this fork's job has no network" : "warning: this job's network is not filtered",
        ", because ", job_.engine().engine(),
        " cannot keep it from the host and link-local addresses: ", filter.status().message()));
    return fork ? JobNetwork::kNone : JobNetwork::kAsAsked;
  }

  absl::Status StartContainer(JobNetwork network) {
    RETURN_IF_ERROR(wrapper_.Prepare());
    ASSIGN_OR_RETURN(errors_, CreatePolledPipe());
    // Runs in the attempt's folder, because Podman leaves a file named "oom" in its working folder
    // after a kill for memory.
    Command command = {.argv = RunArguments(job_, network), .directory = job_.folder.root()};
    command.argv.insert(command.argv.begin(), job_.launch.container().engine());
    ASSIGN_OR_RETURN(
        client_, Process::Start(command, {.out = poller_.output_fd(), .err = errors_.write.get()}));
    return absl::OkStatus();
  }

  bool Requested() const { return poller_.requested() != StopReason::kNone; }

  v1::Outcome Conclude(Observed observed) const {
    if (wrapper_.EndedEarly(observed)) {
      // The wrapper did not finish and was not stopped, so ask the engine whether it was killed for
      // memory.
      observed.killed_for_memory |=
          EngineOf(job_).WasKilledForMemory(ContainerName(job_.assignment.attempt_id()));
      if (!observed.killed_for_memory) return ExplainEarlyEnd();
    }
    return ToOutcome(job_, observed);
  }

  v1::Outcome ExplainEarlyEnd() const {
    std::string said = EngineWords(said_);
    if (said.empty()) {
      said = exit_status_ ? absl::StrCat("it exited with status ", *exit_status_)
                          : "it did not answer within " + HumanDuration(kWrapperTimeout);
    }
    if (!wrapper_.entered())
      return PossibleHostFault(v1::FAILURE_KIND_SETUP, ExplainStartFailure(job_, said));
    return PossibleHostFault(v1::FAILURE_KIND_SCRIPT,
                             absl::StrCat(job_.launch.container().engine(),
                                          " lost the container while the job ran: ", said));
  }

  int descriptor() const override { return errors_.read.get(); }

  bool HasEnded() override {
    exit_status_ = client_->Wait(absl::ZeroDuration());
    said_ += ReadReady(errors_.read.get());
    KeepEnd(said_);
    return exit_status_.has_value();
  }

  void Tend() override {
    // An error can be ignored: either the old rules stay, or the filter's container has ended and
    // taken the network with it.
    if (network_filter_) network_filter_->Update().IgnoreError();
  }

  const Job& job_;
  SupervisorPoller& poller_;
  WrapperHost wrapper_{job_, poller_, *this};
  Pipe errors_;
  std::optional<NetworkFilter> network_filter_;
  std::optional<Process> client_;
  // The end of what the engine's client printed as errors.
  std::string said_;
  std::optional<int> exit_status_;
};

}  // namespace

absl::Status ContainerRunner::SetUp(Job& job, const AttemptDeps& deps, const Note& note,
                                    const Interrupt& stop) const {
  WorkspaceSetup setup(job, deps, note, stop);
  RETURN_IF_ERROR(setup.PlanScripts(ContainerView()));
  records::Container& container = *job.launch.mutable_container();
  ASSIGN_OR_RETURN(container, DescribeEngine(deps, stop.AsCancelled()));
  if (const auto& missing = container.missing_controllers(); !missing.empty()) {
    note(absl::StrCat("warning: this host cannot limit a container's ",
                      DescribeControllers({missing.begin(), missing.end()}),
                      "; `buildagent-ml doctor` there says how to mend that"));
  }
  if (const Path disk = deps.engine->Disks().images.reached_by;
      !OnSameFileSystem(disk, deps.stores.scratch)) {
    container.set_image_disk(disk);
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> flags,
                   setup.PlanDevicesAndVariables(ContainerView()));
  container.mutable_device_flags()->Add(flags.begin(), flags.end());
  RETURN_IF_ERROR(AsRefusedByHost(CheckUlimits(job)));
  const Bytes host_memory(deps.reporter.CurrentHost().memory_bytes());
  container.set_default_shm_bytes(DefaultShmSize(job.assignment.grant(), host_memory).count());
  RETURN_IF_ERROR(CheckNamedDevices(job.spec().container()));
  for (const v1::Volume& volume : job.spec().container().volumes()) {
    const absl::StatusOr<v1::Volume> found = ResolveVolume(
        volume, deps.reporter.CurrentHost().volumes(), deps.stores.scratch.parent_path());
    if (absl::IsNotFound(found.status())) return AsMissingPath(found.status());
    ASSIGN_OR_RETURN(*container.add_volumes(), found);
  }
  if (KeepsAgentsGroups(job) && !job.spec().container().groups().empty()) {
    note(
        "container.groups is left out: under rootless Podman the job keeps the agent's groups, "
        "which open its devices");
  }

  // The image is pulled while the files are written.
  std::atomic<bool> failed = false;
  auto image = std::async(std::launch::async, [&] {
    return ObtainImage(job.assignment, job.folder, deps, note,
                       [&] { return failed || stop.raised(); });
  });
  const absl::Status written = setup.WriteFiles(ContainerView());
  failed = !written.ok();
  const absl::StatusOr<LocalImage> obtained = image.get();
  RETURN_IF_ERROR(written);
  RETURN_IF_ERROR(obtained.status());

  const std::string& user = job.spec().container().user();
  container.set_image_id(obtained->id);
  container.set_user(user.empty() ? obtained->user : user);
  for (const std::string& warning : CapabilityWarnings(job)) note(warning);
  for (const std::string& path : HiddenWorkspaces(obtained->workspaces, job.launch.workdir())) {
    note(absl::StrCat("this job's workspace hides the files that commit_image left in ", path,
                      "; to see them, set container.workdir to another folder"));
  }
  return absl::OkStatus();
}

absl::StatusOr<ShellCommand> ContainerRunner::Shell(const Job& job,
                                                    const ShellOptions& options) const {
  if (!Exists(job.folder.started())) {
    return absl::UnavailableError("the job's container is still starting");
  }
  std::vector<std::string> argv = {job.engine().engine(), "exec", "--interactive"};
  if (options.term) argv.insert(argv.end(), {"--tty", "--env=TERM=" + *options.term});
  argv.push_back(ContainerName(job.assignment.attempt_id()));
  const std::vector<std::string> shell = ShellBesideWrapper(options);
  argv.insert(argv.end(), shell.begin(), shell.end());
  return ShellCommand{.command = {.argv = std::move(argv)}, .through_engine = true};
}

absl::StatusOr<std::optional<Gateway>> ContainerRunner::OpenGateway(Job& job) const {
  ASSIGN_OR_RETURN(Gateway gateway, OpenGatewayForContainerJob(job));
  return std::optional<Gateway>(std::move(gateway));
}

absl::StatusOr<v1::Outcome> ContainerRunner::Run(const Job& job, SupervisorPoller& poller,
                                                 JobLog& log) const {
  // A failed chown is only noted. An image without chown can still run a job that writes nothing,
  // and an unknown user or a dead engine gives a clearer error when the container starts.
  // The second try is for a passing fault of the engine, which would fail the script for good.
  if (const absl::Status lent = ChownToJobUser(job);
      !lent.ok() && !absl::IsCancelled(lent) && !ChownToJobUser(job).ok()) {
    poller.WriteNote(absl::StrCat("cannot give the workspace to the job's user: ", lent.message()));
  }
  poller.Wait(absl::InfinitePast());  // That may have taken minutes, and a stop may have come.
  if (poller.requested() != StopReason::kNone)
    return ToOutcome(job, {.stop_reason = poller.requested()});
  return ContainerRun(job, poller).Run(log);
}

bool ContainerRunner::UndoStart(const Job& job, const AttemptDeps& deps,
                                const v1::Outcome& result) const {
  if (LocalRunner::UndoStart(job, deps, result)) return true;
  if (!FailedToStartOnWorkingHost(result)) return false;
  // An engine that failed may have kept the container, whose name the next start needs.
  if (Exists(job.folder.leftovers()) || !RemoveContainer(job).ok()) return false;
  // Set-up may have trusted a remembered answer that the image was here.
  deps.stores.images.ForgetAnswers();
  ForgetStart(job.folder);
  return true;
}

absl::Status ContainerRunner::EndLeftovers(const Job& job) const {
  // A restart of the host may have emptied the launch record, which names the engine.
  if (!job.launch.has_container()) return LocalRunner::EndLeftovers(job);
  absl::Status status = RemoveContainer(job);
  if (MayHaveUsedGateway(job)) status.Update(LocalRunner::EndLeftovers(job));
  return status;
}

void ContainerRunner::CleanUp(const Job& job, const Cancelled& cancelled) const {
  if (!job.launch.has_container()) return;
  const auto remove = [&](const std::string& name) {
    const absl::Status removed = EngineOf(job).Remove(name, cancelled);
    if (!removed.ok()) LogWarning(removed.message());
  };
  remove(ContainerName(job.assignment.attempt_id()));
  if (NeedsNetworkFilter(job)) remove(NetworkContainerName(job.assignment.attempt_id()));
}

}  // namespace buildml::agent
