#include "agent/runners/host_runner.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "agent/state/files.h"
#include "common/api/times.h"

namespace buildml::agent {
namespace {

// A process stuck in a device driver outlasts SIGKILL.
constexpr absl::Duration kSweepTimeout = absl::Minutes(1);
// Between rounds of SIGKILL, each of which can miss a process that was just being forked.
constexpr absl::Duration kKillRound = absl::Milliseconds(50);

// The content of /proc/PID/`file` for each process that has one.
std::map<pid_t, std::string> ReadProcessFiles(absl::string_view file) {
  std::map<pid_t, std::string> contents;
  for (const std::string& name : ListFolder("/proc").value_or(std::vector<std::string>())) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(name, &pid)) continue;
    absl::StatusOr<std::string> content = ReadFile(absl::StrCat("/proc/", name, "/", file));
    if (content.ok()) contents[pid] = *std::move(content);
  }
  return contents;
}

void SignalDescendants(int signal) {
  std::multimap<pid_t, pid_t> children;
  for (const auto& [pid, stat] : ReadProcessFiles("stat")) {
    // "PID (NAME) STATE PARENT …", where NAME may hold anything.
    const std::vector<std::string> fields =
        absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ', absl::SkipEmpty());
    pid_t parent = 0;
    if (fields.size() > 1 && absl::SimpleAtoi(fields[1], &parent)) children.emplace(parent, pid);
  }
  std::vector<pid_t> parents = {getpid()};
  while (!parents.empty()) {
    const pid_t parent = parents.back();
    parents.pop_back();
    while (const auto child = children.extract(parent)) {
      kill(child.mapped(), signal);
      parents.push_back(child.mapped());
    }
  }
}

class HostRun {
 public:
  HostRun(const Job& job, Watch& watch) : job_(job), watch_(watch) {}

  absl::StatusOr<v1::Outcome> Run() {
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return ErrnoError("cannot adopt orphans");
    absl::Status status = RunScript();
    if (status.ok() && !job_.spec().finally_script().empty()) status = RunFinally();
    status.Update(KillAll());
    RETURN_IF_ERROR(status);
    rusage usage = {};
    getrusage(RUSAGE_CHILDREN, &usage);
    observed_.peak_memory = KiB(usage.ru_maxrss);
    return Judge(job_, observed_);
  }

 private:
  absl::Status RunScript() {
    RETURN_IF_ERROR(Start("run"));
    WaitUntil(job_.timeout(), [this] { return status_ || watch_.requested() != Halt::kNone; });
    if (!status_) {
      observed_.halt = watch_.requested() == Halt::kNone ? Halt::kTimeLimit : watch_.requested();
      SignalDescendants(SIGTERM);
      WaitUntil(FromProto(job_.launch.stop_grace()), [this] { return !has_children_; });
      RETURN_IF_ERROR(KillAll());
    }
    observed_.run_status = status_.value_or(128 + SIGKILL);
    return absl::OkStatus();
  }

  absl::Status RunFinally() {
    RETURN_IF_ERROR(Start("finally"));
    WaitUntil(FromProto(job_.launch.finally_timeout()), [this] { return status_.has_value(); });
    observed_.finally_timed_out = !status_;
    observed_.finally_status = status_.value_or(128 + SIGKILL);
    return absl::OkStatus();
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
    absl::StatusOr<Process> process = Process::Start(command, stdio);
    if (absl::IsNotFound(process.status())) {
      command.argv = {"sh", "-e", script};
      process = Process::Start(command, stdio);
    }
    RETURN_IF_ERROR(process.status());
    script_ = process->pid();
    status_.reset();
    process->Release();
    return absl::OkStatus();
  }

  absl::Status KillAll() {
    const absl::Time deadline = absl::Now() + kSweepTimeout;
    for (Reap(); has_children_;) {
      if (absl::Now() > deadline) return absl::InternalError("a process of the job will not die");
      SignalDescendants(SIGKILL);
      WaitUntil(kKillRound, [this] { return !has_children_; });
    }
    return absl::OkStatus();
  }

  void WaitUntil(absl::Duration timeout, const std::function<bool()>& done) {
    const absl::Time deadline = absl::Now() + timeout;
    for (Reap(); !done() && absl::Now() < deadline; Reap()) watch_.Wait(deadline);
  }

  void Reap() {
    int status = 0;
    pid_t pid = 0;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
      if (pid != script_ || status_) continue;
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
    has_children_ = pid == 0;
  }

  const Job& job_;
  Watch& watch_;
  Observed observed_;
  pid_t script_ = -1;
  std::optional<int> status_;
  bool has_children_ = false;
};

}  // namespace

absl::StatusOr<v1::Outcome> RunOnHost(const Job& job, Watch& watch) {
  return HostRun(job, watch).Run();
}

void KillStrayProcesses(const AttemptFolder& folder) {
  const std::string nul(1, '\0');
  const std::string mark = absl::StrCat(nul, "BUILDML_OUTPUT=", folder.values().string(), nul);
  const absl::Time deadline = absl::Now() + kSweepTimeout;
  for (bool found = true; found && absl::Now() < deadline;) {
    found = false;
    for (const auto& [pid, environment] : ReadProcessFiles("environ")) {
      if (absl::StrContains(nul + environment, mark) && kill(pid, SIGKILL) == 0) found = true;
    }
    if (found) absl::SleepFor(kKillRound);
  }
}

}  // namespace buildml::agent
