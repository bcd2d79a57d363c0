#include "agent/runners/container/container_runner.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/compile/calls.h"
#include "agent/engine/commit_image/snapshot.h"
#include "agent/engine/containers/container.h"
#include "agent/engine/containers/controllers.h"
#include "agent/engine/containers/engine.h"
#include "agent/engine/containers/kernel_options.h"
#include "agent/engine/containers/mounts.h"
#include "agent/engine/containers/network_filter.h"
#include "agent/engine/gateway/engine_access.h"
#include "agent/host/volumes.h"
#include "agent/os/files.h"
#include "agent/os/machine.h"
#include "agent/os/pipes.h"
#include "agent/runners/container/container_commit.h"
#include "agent/runners/container/script_defaults.h"
#include "agent/runners/container/wrapper.h"
#include "agent/runners/supervisor/memory_peaks.h"
#include "agent/runners/supervisor/script_sequence.h"
#include "agent/setup/failures.h"
#include "agent/setup/image.h"
#include "agent/setup/workspace_setup.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The longest wait for the engine to start the wrapper, or to pass on the last output and return.
constexpr absl::Duration kEngineTimeout = absl::Minutes(10);
// The longest wait for the wrapper to obey SIGKILL before the container is removed under it.
constexpr absl::Duration kKillTimeout = absl::Seconds(10);
constexpr absl::Duration kMeasureInterval = absl::Seconds(1);
// A script is measured this soon, and then at intervals that double. The kernel's peak is the whole
// job's, so it may say nothing of a short step.
constexpr absl::Duration kFirstMeasureInterval = absl::Milliseconds(50);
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

// One attached "ENGINE run", and the talk with the wrapper inside it.
class ContainerRun final : private ScriptHost {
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
    ScriptSequence scripts(job_, *this, poller_, log);
    const absl::StatusOr<Observed> observed = Follow(scripts);
    v1::Outcome outcome = observed.ok() ? Conclude(*observed)
                                        : Failure(v1::FAILURE_KIND_HOST_FAULT,
                                                  std::string(observed.status().message()));
    scripts.Describe(outcome);
    client_.reset();
    poller_.EndOutput();
    if (filter_killed_) poller_.WriteNote(kFilterKilledNote);
    if (Succeeded(outcome) && job_.spec().has_commit_image()) {
      outcome.MergeFrom(CommitContainer(job_, poller_));
    }
    poller_.CheckLast(!Succeeded(outcome));
    const bool exited = observed.ok() && !lost_ && exit_status_ == 0;
    if (exited && poller_.requested() == StopReason::kNone && !stopped_any_ &&
        !job_.spec().has_commit_image()) {
      return outcome;
    }
    const absl::Status removed = RemoveContainer(job_);
    // A failed removal is reported only if the container started. Otherwise the failure to start
    // says more.
    if (entered_) RETURN_IF_ERROR(NoteLeftovers(job_, removed));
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
    poller_.FilterMarks(OutputMark(job_));
    RETURN_IF_ERROR(WriteWrapperFiles(job_));
    ASSIGN_OR_RETURN(events_, OpenFifo(job_.folder.control() / "events"));
    ASSIGN_OR_RETURN(orders_, OpenFifo(job_.folder.control() / "orders"));
    ASSIGN_OR_RETURN(commands_, OpenFifo(job_.folder.control() / "commands"));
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

  // Waits for the wrapper to start, runs the scripts, and waits for the container to end.
  absl::StatusOr<Observed> Follow(ScriptSequence& scripts) {
    WaitUntil(kEngineTimeout, [this] { return entered_ || Requested(); });
    // Waits a little longer even after a stop, because a container that is still being made could
    // appear after its removal.
    if (!WaitUntil(kKillTimeout, [this] { return entered_; })) {
      lost_ = true;
      return Observed{.run_status = kKilledStatus, .stop_reason = poller_.requested()};
    }
    WriteFile(job_.folder.started(), "").IgnoreError();
    ASSIGN_OR_RETURN(Observed observed, scripts.Run());
    if (lost_) return observed;
    Tell(commands_, "end");
    WaitUntil(kEngineTimeout, [this] { return exit_status_.has_value(); });
    return observed;
  }

  absl::Status Start(const Script& script) override {
    // Drops what was meant for the script before.
    ReadReady(orders_.get());
    if (std::exchange(stopped_, false)) {
      for (const char* marker : {"stopping", "killing", "sparing"})
        RemoveFile(job_.folder.control() / marker);
    }
    RETURN_IF_ERROR(WriteScriptFiles(job_, script));
    started_ = false;
    memory_.StartScript();
    measure_interval_ = kFirstMeasureInterval;
    next_measure_ = std::min(next_measure_, SteadyNow() + measure_interval_);
    status_.reset();
    end_ = {};
    Tell(commands_, "run " + script.name);
    // A signal that came sooner would miss the script.
    WaitUntil(kEngineTimeout, [this] { return started_ || status_ || Requested(); });
    WaitUntil(kKillTimeout, [this] { return started_ || status_; });
    return absl::OkStatus();
  }

  bool HasEnded() const override { return status_ || exit_status_; }

  void Await(absl::Duration timeout, const std::function<bool()>& done) override {
    WaitUntil(timeout, done);
  }

  absl::Status Stop(Reach reach, bool graceful) override {
    stopped_ = stopped_any_ = true;
    if (HasEnded()) return absl::OkStatus();
    const auto ended = [this] { return HasEnded(); };
    if (reach == Reach::kScript) RETURN_IF_ERROR(WriteFile(job_.folder.control() / "sparing", ""));
    Signal("stopping", "TERM");
    if (!graceful || !WaitUntil(FromProto(job_.launch.stop_grace()), ended))
      Signal("killing", "KILL");
    WaitUntil(kKillTimeout, ended);
    return absl::OkStatus();
  }

  ScriptEnd TakeEnd() override {
    // The file may hold secrets that are for this script alone.
    RemoveFile(job_.folder.control() / kScriptSetUpFile);
    const int64_t kills = kills_ == 0 ? 0 : kills_ - RecoveredMemoryKills(job_.folder);
    end_.killed_for_memory = kills > counted_kills_;
    counted_kills_ = std::max(counted_kills_, kills);
    end_.status = status_.value_or(kKilledStatus);
    end_.peak_memory = memory_.of_script();
    end_.lost = lost_ = !status_;
    return end_;
  }

  bool AwaitOutput() override {
    const int marks = poller_.marks();
    const bool had_excess = poller_.requested() == StopReason::kExcess;
    quiet_ = false;
    Tell(commands_, "mark");
    WaitUntil(kFilterDrainTime + kKillTimeout, [&] {
      return poller_.marks() > marks || (!had_excess && poller_.requested() == StopReason::kExcess);
    });
    return poller_.marks() > marks && quiet_;
  }

  v1::Outcome Conclude(Observed observed) const {
    if (lost_ && !stopped_ && observed.stop_reason == StopReason::kNone) {
      // The wrapper did not finish and was not stopped, so ask the engine whether it was killed for
      // memory.
      observed.killed_for_memory |=
          EngineOf(job_).WasKilledForMemory(ContainerName(job_.assignment.attempt_id()));
      if (!observed.killed_for_memory) return ExplainEarlyEnd();
    }
    observed.peak_memory = memory_.of_job();
    observed.cpu_time = cpu_time_;
    return ToOutcome(job_, observed);
  }

  v1::Outcome ExplainEarlyEnd() const {
    std::string said = EngineWords(said_);
    if (said.empty()) {
      said = exit_status_ ? absl::StrCat("it exited with status ", *exit_status_)
                          : "it did not answer within " + HumanDuration(kEngineTimeout);
    }
    if (!entered_)
      return PossibleHostFault(v1::FAILURE_KIND_SETUP, ExplainStartFailure(job_, said));
    return PossibleHostFault(v1::FAILURE_KIND_SCRIPT,
                             absl::StrCat(job_.launch.container().engine(),
                                          " lost the container while the job ran: ", said));
  }

  // Reads the wrapper's events until `done`, `timeout`, or the exit of the engine's client. Returns
  // the value of `done`.
  bool WaitUntil(absl::Duration timeout, const std::function<bool()>& done) {
    const absl::Time deadline = SteadyNow() + timeout;
    while (!done() && !exit_status_ && SteadyNow() < deadline) {
      if (SteadyNow() >= next_measure_) {
        if (started_ && !status_) Tell(orders_, "measure");
        // An error can be ignored: either the old rules stay, or the filter's container has ended
        // and taken the network with it.
        if (network_filter_) network_filter_->Update().IgnoreError();
        next_measure_ = SteadyNow() + measure_interval_;
        measure_interval_ = std::min(2 * measure_interval_, kMeasureInterval);
      }
      poller_.Wait(std::min(deadline, next_measure_), {events_.get(), errors_.read.get()});
      exit_status_ = client_->Wait(absl::ZeroDuration());
      said_ += ReadReady(errors_.read.get());
      KeepEnd(said_);
      ReadEvents();
    }
    return done();
  }

  void Signal(const char* marker, absl::string_view signal) {
    // Errors are ignored: if the marker or the order is lost, the container is removed a little
    // later.
    WriteFile(job_.folder.control() / marker, "").IgnoreError();
    Tell(orders_, signal);
  }

  static void Tell(const Fd& pipe, absl::string_view line) {
    WriteAll(pipe.get(), absl::StrCat(line, "\n")).IgnoreError();
  }

  void ReadEvents() {
    std::vector<std::string> lines = absl::StrSplit(unread_ + ReadReady(events_.get()), '\n');
    unread_ = lines.back();
    KeepEnd(unread_);
    lines.pop_back();
    for (const std::string& line : lines) TakeEvent(absl::StrSplit(line, ' '));
  }

  // Handles one line from the wrapper's `events` pipe. The job can write to the pipe too, so a line
  // may hold anything.
  void TakeEvent(const std::vector<std::string>& words) {
    const auto number = [&words](size_t index) -> int64_t {
      int64_t value = 0;
      return index < words.size() && absl::SimpleAtoi(words[index], &value) && value > 0 ? value
                                                                                         : 0;
    };
    if (words[0] == "ready") entered_ = true;
    if (words[0] == "started") started_ = true;
    if (words[0] == "no-directory") end_.lacked_directory = true;
    if (words[0] == "cpu") cpu_time_ = absl::Microseconds(number(1));
    if (words[0] == "forks") {
      if (!refused_before_) refused_before_ = number(1);
      if (number(1) > *refused_before_) poller_.ReportExcess(TooManyProcesses(job_));
    }
    if (words[0] == "ended") status_ = static_cast<int>(number(1) % 256);
    if (words[0] == "quiet") quiet_ = true;
    if (words[0] == "cut") filter_killed_ = true;
    if (words[0] != "memory") return;
    memory_.Add(
        {.held = Bytes(number(1)), .cache = Bytes(number(2)), .kernel_peak = Bytes(number(3))});
    // Counts only OOM kills since the first report, which comes before the script. That one is not
    // zero if the container shares a cgroup.
    if (!kills_before_) kills_before_ = number(4);
    kills_ = std::max(kills_, number(4) - *kills_before_);
  }

  const Job& job_;
  SupervisorPoller& poller_;
  Fd events_;
  Fd orders_;
  Fd commands_;
  Pipe errors_;
  std::optional<NetworkFilter> network_filter_;
  std::optional<Process> client_;

  std::string unread_;
  // The end of what the engine's client printed as errors.
  std::string said_;
  absl::Time next_measure_ = absl::InfinitePast();
  absl::Duration measure_interval_ = kMeasureInterval;
  // Whether the wrapper has reported from inside the container.
  bool entered_ = false;
  // Whether the wrapper never started, or did not report the end of a script.
  bool lost_ = false;
  bool stopped_any_ = false;
  bool quiet_ = false;
  bool filter_killed_ = false;
  std::optional<int64_t> refused_before_;
  std::optional<int64_t> kills_before_;
  int64_t kills_ = 0;
  // The kills for memory that earlier scripts were told of.
  int64_t counted_kills_ = 0;
  MemoryPeaks memory_;
  std::optional<absl::Duration> cpu_time_;
  std::optional<int> exit_status_;

  // The latest script.
  bool started_ = false;
  bool stopped_ = false;
  std::optional<int> status_;
  ScriptEnd end_;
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
  const std::vector<std::string> shell =
      ShellArguments(absl::StrCat(SourceScriptDefaults(), ". ", kControlMount, "/env; ",
                                  SourcePassedOn(kControlMount)),
                     options);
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
