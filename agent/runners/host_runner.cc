#include "agent/runners/host_runner.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "agent/runners/processes.h"
#include "agent/state/files.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kProcessCheckInterval = absl::Milliseconds(200);
constexpr absl::Duration kDrainCheckInterval = absl::Milliseconds(50);

class HostRun {
 public:
  HostRun(const Job& job, Watch& watch) : job_(job), watch_(watch), limit_(job) {}

  absl::StatusOr<v1::Outcome> Run() {
    // QEMU's user mode refuses, and orphans must then be searched for.
    const bool adopts_orphans = prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
    if (job_.spec().hold().before_script()) {
      Hold("before the script");
      if (watch_.requested() != Halt::kNone) return Judge(job_, {.halt = watch_.requested()});
    }
    absl::Status status = RunScript();
    if (status.ok() && job_.spec().hold().on_failure() && observed_.InvitesShell()) {
      Hold("after the script failed");
    }
    if (status.ok() && !job_.spec().finally_script().empty()) status = RunFinally();
    if (status.ok() && !observed_.finally_timed_out) DrainLast();
    status.Update(NoteRemains(job_, KillAll()));
    if (!adopts_orphans) status.Update(NoteRemains(job_, KillStrayProcesses(job_)));
    RETURN_IF_ERROR(status);
    v1::Outcome outcome = Judge(job_, observed_);
    watch_.CheckLast(!Succeeded(outcome));
    return outcome;
  }

 private:
  absl::Status RunScript() {
    RETURN_IF_ERROR(Start("run"));
    WaitUntil(job_.timeout(), [this] { return status_ || watch_.requested() != Halt::kNone; });
    CheckProcesses();
    if (watch_.requested() == Halt::kExcess) {
      observed_.halt = Halt::kExcess;
      RETURN_IF_ERROR(KillAll());
    } else if (!status_) {
      observed_.halt = watch_.requested() == Halt::kNone ? Halt::kTimeLimit : watch_.requested();
      Terminate();
      RETURN_IF_ERROR(KillAll());
    }
    observed_.run_status = status_.value_or(128 + SIGKILL);
    return absl::OkStatus();
  }

  // Sends SIGTERM, and waits for the grace period.
  void Terminate() {
    const absl::Duration grace = FromProto(job_.launch.stop_grace());
    const absl::Time deadline = SteadyNow() + grace;
    const auto all_ended = [this] { return !has_children_; };
    const Leftovers first = Leftovers::Find(watch_.output_fd());
    for (const pid_t pid : first.daemons) kill(pid, SIGTERM);
    WaitUntil(std::min(grace, kFilterStopDelay), all_ended);
    for (const pid_t pid : Leftovers::Find(watch_.output_fd()).filters) {
      if (first.filters.contains(pid)) kill(pid, SIGTERM);
    }
    WaitUntil(deadline - SteadyNow(), all_ended);
  }

  absl::Status RunFinally() {
    Drain();
    RETURN_IF_ERROR(Start("finally"));
    WaitUntil(FromProto(job_.launch.finally_timeout()),
              [this] { return status_ || HasLateExcess(); });
    observed_.finally_timed_out = !status_;
    observed_.finally_status = status_.value_or(128 + SIGKILL);
    return absl::OkStatus();
  }

  // One that came after `run` had ended.
  bool HasLateExcess() const {
    return watch_.requested() == Halt::kExcess && observed_.halt != Halt::kExcess;
  }

  // Waits for the processes that have the log open, and returns what is left when time is up.
  Leftovers Drain() {
    const absl::Time start = SteadyNow();
    while (has_children_ && !HasLateExcess()) {
      Leftovers left = Leftovers::Find(watch_.output_fd());
      if (!left.have_log_open) break;
      const absl::Duration limit = left.daemons.empty() ? kFilterDrainTime : kDaemonDrainTime;
      if (SteadyNow() - start >= limit) return left;
      WaitUntil(kDrainCheckInterval, [this] { return !has_children_; });
    }
    return {};
  }

  // A daemon keeps a filter's input open, and the filter may hold its output back until that ends.
  void DrainLast() {
    Leftovers left = Drain();
    if (!left.daemons.empty()) {
      for (const pid_t pid : left.daemons) kill(pid, SIGKILL);
      left = Drain();
    }
    if (left.have_log_open && left.daemons.empty()) watch_.WriteNote(kFilterKilledNote);
  }

  absl::Status Start(const char* name) {
    const std::string script = job_.folder.control() / name;
    Command command = {.argv = {"bash", "-eo", "pipefail", script},
                       .inherit_env = false,
                       .directory = job_.folder.workspace()};
    for (const auto& [variable, value] : job_.launch.env()) command.env[variable] = value;
    // `run` may have removed it.
    RETURN_IF_ERROR(MakeDirectories(command.directory));
    const Stdio stdio = {.out = watch_.output_fd(), .err = watch_.output_fd()};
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
      watch_.Wait(deadline);
      if (SteadyNow() >= next_check_) CheckProcesses();
    }
  }

  void Hold(absl::string_view when) {
    watch_.Hold(when, std::bind_front(&HostRun::WaitUntil, this));
  }

  void CheckProcesses() {
    if (watch_.requested() == Halt::kNone && limit_.Reached()) {
      watch_.ReportExcess(TooManyProcesses(job_));
    }
    next_check_ = SteadyNow() + kProcessCheckInterval;
  }

  void Reap() {
    int status = 0;
    pid_t pid = 0;
    rusage usage = {};
    while ((pid = wait4(-1, &status, WNOHANG, &usage)) > 0) {
      observed_.peak_memory = std::max(observed_.peak_memory, KiB(usage.ru_maxrss));
      observed_.cpu_time = observed_.cpu_time.value_or(absl::ZeroDuration()) +
                           absl::DurationFromTimeval(usage.ru_utime) +
                           absl::DurationFromTimeval(usage.ru_stime);
      if (pid != script_ || status_) continue;
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    has_children_ = pid == 0;
  }

  const Job& job_;
  Watch& watch_;
  const ProcessLimit limit_;
  absl::Time next_check_ = SteadyNow() + kProcessCheckInterval;
  Observed observed_;
  pid_t script_ = -1;
  std::optional<int> status_;
  bool has_children_ = false;
};

}  // namespace

absl::StatusOr<v1::Outcome> RunOnHost(const Job& job, Watch& watch) {
  return HostRun(job, watch).Run();
}

}  // namespace buildml::agent
