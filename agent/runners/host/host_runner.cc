#include "agent/runners/host/host_runner.h"

#include <algorithm>

#include "agent/compile/folder.h"
#include "agent/engine/gateway/engine_access.h"
#include "agent/os/files.h"
#include "agent/os/processes.h"
#include "agent/setup/workspace_setup.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kProcessCheckInterval = absl::Milliseconds(200);
constexpr absl::Duration kDrainCheckInterval = absl::Milliseconds(50);

class HostRun {
 public:
  HostRun(const Job& job, SupervisorPoller& poller)
      : job_(job), poller_(poller), limit_(CgroupOf(job), job.launch.max_processes()) {}

  absl::StatusOr<v1::Outcome> Run() {
    // If the kernel will not let this process adopt orphans, KillStrayProcesses finds them at the
    // end.
    const bool adopts_orphans = AdoptOrphans(true);
    if (job_.spec().hold().before_script()) {
      Hold("before the script");
      if (poller_.requested() != StopReason::kNone)
        return ToOutcome(job_, {.stop_reason = poller_.requested()});
    }
    absl::Status status = RunScript();
    if (status.ok() && job_.spec().hold().on_failure() && observed_.InvitesShell()) {
      Hold("after the script failed");
    }
    if (status.ok() && !job_.spec().finally_script().empty()) status = RunFinally();
    if (status.ok() && !observed_.finally_timed_out) DrainLast();
    status.Update(NoteLeftovers(job_, KillAll()));
    if (!adopts_orphans) status.Update(NoteLeftovers(job_, KillStrayProcesses(job_)));
    RETURN_IF_ERROR(status);
    v1::Outcome outcome = ToOutcome(job_, observed_);
    poller_.CheckLast(!Succeeded(outcome));
    return outcome;
  }

 private:
  absl::Status RunScript() {
    RETURN_IF_ERROR(Start("run"));
    WaitUntil(job_.timeout(),
              [this] { return status_ || poller_.requested() != StopReason::kNone; });
    CheckProcesses();
    if (poller_.requested() == StopReason::kExcess) {
      observed_.stop_reason = StopReason::kExcess;
      RETURN_IF_ERROR(KillAll());
    } else if (!status_) {
      observed_.stop_reason =
          poller_.requested() == StopReason::kNone ? StopReason::kTimeLimit : poller_.requested();
      Terminate();
      RETURN_IF_ERROR(KillAll());
    }
    observed_.run_status = status_.value_or(kKilledStatus);
    return absl::OkStatus();
  }

  // Sends SIGTERM, and waits for the grace period.
  void Terminate() {
    const absl::Duration grace = FromProto(job_.launch.stop_grace());
    const absl::Time deadline = SteadyNow() + grace;
    const auto all_ended = [this] { return !has_children_; };
    const RemainingProcesses first = RemainingProcesses::Find(poller_.output_fd());
    for (const pid_t pid : first.daemons) TerminateProcess(pid);
    WaitUntil(std::min(grace, kFilterStopDelay), all_ended);
    for (const pid_t pid : RemainingProcesses::Find(poller_.output_fd()).filters) {
      if (first.filters.contains(pid)) TerminateProcess(pid);
    }
    WaitUntil(deadline - SteadyNow(), all_ended);
  }

  absl::Status RunFinally() {
    Drain();
    RETURN_IF_ERROR(Start("finally"));
    WaitUntil(FromProto(job_.launch.finally_timeout()),
              [this] { return status_ || HasLateExcess(); });
    observed_.finally_timed_out = !status_;
    observed_.finally_status = status_.value_or(kKilledStatus);
    return absl::OkStatus();
  }

  // Whether the job went past a limit after `run` had ended.
  bool HasLateExcess() const {
    return poller_.requested() == StopReason::kExcess &&
           observed_.stop_reason != StopReason::kExcess;
  }

  // Waits for the processes that have the log open, and returns what is left when time is up.
  RemainingProcesses Drain() {
    const absl::Time start = SteadyNow();
    while (has_children_ && !HasLateExcess()) {
      RemainingProcesses left = RemainingProcesses::Find(poller_.output_fd());
      if (!left.have_log_open) break;
      const absl::Duration limit = left.daemons.empty() ? kFilterDrainTime : kDaemonDrainTime;
      if (SteadyNow() - start >= limit) return left;
      WaitUntil(kDrainCheckInterval, [this] { return !has_children_; });
    }
    return {};
  }

  // Drains the log for the last time. If time runs out, kills the daemons and drains again, because
  // a daemon keeps a filter's input open, and the filter may hold its output back until that
  // closes.
  void DrainLast() {
    RemainingProcesses left = Drain();
    if (!left.daemons.empty()) {
      for (const pid_t pid : left.daemons) KillProcess(pid);
      left = Drain();
    }
    if (left.have_log_open && left.daemons.empty()) poller_.WriteNote(kFilterKilledNote);
  }

  absl::Status Start(const char* name) {
    const std::string script = job_.folder.control() / name;
    Command command = {.argv = {"bash", "-eo", "pipefail", script},
                       .inherit_env = false,
                       .directory = job_.folder.workspace()};
    for (const auto& [variable, value] : job_.launch.env()) command.env[variable] = value;
    // Recreates the workspace, which the `run` script may have removed.
    RETURN_IF_ERROR(MakeDirectories(command.directory));
    const Stdio stdio = {.out = poller_.output_fd(), .err = poller_.output_fd()};
    absl::StatusOr<Process> process;
    limit_.Start([&] {
      process = Process::Start(command, stdio);
      if (!absl::IsNotFound(process.status())) return;
      command.argv = {"sh", "-e", script};
      process = Process::Start(command, stdio);
    });
    RETURN_IF_ERROR(process.status());
    script_ = process->pid();
    status_.reset();
    process->Release();
    return absl::OkStatus();
  }

  absl::Status KillAll() {
    const absl::Time deadline = SteadyNow() + kSweepTimeout;
    for (Reap(); has_children_;) {
      if (SteadyNow() > deadline) return absl::InternalError("a process of the job will not die");
      KillDescendants();
      WaitUntil(kKillRound, [this] { return !has_children_; });
    }
    return absl::OkStatus();
  }

  void WaitUntil(absl::Duration timeout, const std::function<bool()>& done) {
    const absl::Time deadline = SteadyNow() + timeout;
    for (Reap(); !done() && SteadyNow() < deadline; Reap()) {
      poller_.Wait(deadline);
      if (SteadyNow() >= next_check_) CheckProcesses();
    }
  }

  void Hold(absl::string_view when) {
    poller_.Hold(when, std::bind_front(&HostRun::WaitUntil, this));
  }

  void CheckProcesses() {
    if (poller_.requested() == StopReason::kNone && limit_.Reached()) {
      poller_.ReportExcess(TooManyProcesses(job_));
    }
    next_check_ = SteadyNow() + kProcessCheckInterval;
  }

  void Reap() {
    has_children_ = ReapChildren([this](const EndedChild& child) {
      observed_.peak_memory = std::max(observed_.peak_memory, child.peak_memory);
      observed_.cpu_time = observed_.cpu_time.value_or(absl::ZeroDuration()) + child.cpu_time;
      if (child.pid == script_ && !status_) status_ = child.status;
    });
  }

  const Job& job_;
  SupervisorPoller& poller_;
  const ProcessLimit limit_;
  absl::Time next_check_ = SteadyNow() + kProcessCheckInterval;
  Observed observed_;
  pid_t script_ = -1;
  std::optional<int> status_;
  bool has_children_ = false;
};

}  // namespace

absl::Status HostRunner::SetUp(Job& job, const AttemptDeps& deps, const Note& note,
                               const Interrupt& stop) const {
  WorkspaceSetup setup(job, deps, note, stop);
  RETURN_IF_ERROR(setup.PlanScripts(HostView()));
  if (!deps.settings.allow_host_jobs) {
    return absl::UnavailableError("this agent was not started with --allow-host-jobs");
  }
  job.launch.set_parent_cgroup(deps.settings.parent_cgroup);
  if (job.spec().engine()) {
    ASSIGN_OR_RETURN(*job.launch.mutable_host_engine(), DescribeEngine(deps, stop.AsCancelled()));
  }
  RETURN_IF_ERROR(setup.PlanDevicesAndVariables(HostView()).status());
  return setup.WriteFiles(HostView());
}

absl::StatusOr<ShellCommand> HostRunner::Shell(const Job& job, const ShellOptions& options) const {
  Command command = {.argv = ShellArguments("", options),
                     .env = {job.launch.env().begin(), job.launch.env().end()},
                     .inherit_env = false,
                     .directory = job.folder.workspace()};
  if (options.term) command.env["TERM"] = *options.term;
  return ShellCommand{.command = std::move(command)};
}

absl::StatusOr<std::optional<Gateway>> HostRunner::OpenGateway(Job& job) const {
  ASSIGN_OR_RETURN(Gateway gateway, OpenGatewayForHostJob(job));
  return std::optional<Gateway>(std::move(gateway));
}

absl::StatusOr<v1::Outcome> HostRunner::Run(const Job& job, SupervisorPoller& poller,
                                            JobLog&) const {
  Fd folder_for_bazel;
  if (job.spec().has_compile()) {
    ASSIGN_OR_RETURN(folder_for_bazel, WriteHostBazelrc(job));
  }
  return HostRun(job, poller).Run();
}

// A supervisor is not reused after a job with a gateway, because opening one changes its working
// folder.
bool HostRunner::LeavesSupervisorReusable(const Job& job) const {
  return job.engine().engine().empty();
}

}  // namespace buildml::agent
