#include "agent/runners/container/wrapper_host.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/compile/calls.h"
#include "agent/engine/containers/mounts.h"
#include "agent/os/files.h"
#include "agent/os/pipes.h"
#include "agent/runners/container/script_defaults.h"
#include "agent/runners/container/wrapper.h"
#include "agent/runners/supervisor/local_runner.h"
#include "common/api/times.h"
#include "common/base/clock.h"

namespace buildml::agent {
namespace {

// The longest wait for the wrapper to obey SIGKILL before the container is removed under it.
constexpr absl::Duration kKillTimeout = absl::Seconds(10);
constexpr absl::Duration kMeasureInterval = absl::Seconds(1);
// A script is measured this soon, and then at intervals that double. The kernel's peak is the whole
// job's, so it may say nothing of a short step.
constexpr absl::Duration kFirstMeasureInterval = absl::Milliseconds(50);
constexpr size_t kLongestEvent = 4096;

void Tell(const Fd& pipe, absl::string_view line) {
  WriteAll(pipe.get(), absl::StrCat(line, "\n")).IgnoreError();
}

}  // namespace

WrapperHost::WrapperHost(const Job& job, SupervisorPoller& poller, Container& container)
    : job_(job), poller_(poller), container_(container), measure_interval_(kMeasureInterval) {}

absl::Status WrapperHost::Prepare() {
  poller_.FilterMarks(OutputMark(job_));
  RETURN_IF_ERROR(WriteWrapperFiles(job_));
  ASSIGN_OR_RETURN(events_, OpenFifo(job_.folder.control() / "events"));
  ASSIGN_OR_RETURN(orders_, OpenFifo(job_.folder.control() / "orders"));
  ASSIGN_OR_RETURN(commands_, OpenFifo(job_.folder.control() / "commands"));
  return absl::OkStatus();
}

absl::StatusOr<Observed> WrapperHost::Follow(ScriptSequence& scripts) {
  WaitUntil(kWrapperTimeout, [this] { return entered_ || Requested(); });
  // Waits a little longer even after a stop, because a container that is still being made could
  // appear after its removal.
  if (!WaitUntil(kKillTimeout, [this] { return entered_; })) {
    lost_ = true;
    return Observed{.run_status = kKilledStatus, .stop_reason = poller_.requested()};
  }
  WriteFile(job_.folder.started(), "").IgnoreError();
  ASSIGN_OR_RETURN(Observed observed, scripts.Run());
  if (!lost_) {
    Tell(commands_, "end");
    WaitUntil(kWrapperTimeout, [this] { return ended_; });
  }
  observed.peak_memory = memory_.of_job();
  observed.cpu_time = cpu_time_;
  return observed;
}

absl::Status WrapperHost::Start(const Script& script) {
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
  WaitUntil(kWrapperTimeout, [this] { return started_ || status_ || Requested(); });
  WaitUntil(kKillTimeout, [this] { return started_ || status_; });
  return absl::OkStatus();
}

bool WrapperHost::HasEnded() const { return status_ || ended_; }

void WrapperHost::Await(absl::Duration timeout, const std::function<bool()>& done) {
  WaitUntil(timeout, done);
}

absl::Status WrapperHost::Stop(Reach reach, bool graceful) {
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

ScriptEnd WrapperHost::TakeEnd() {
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

bool WrapperHost::AwaitOutput() {
  const int marks = poller_.marks();
  const bool had_excess = poller_.requested() == StopReason::kExcess;
  quiet_ = false;
  Tell(commands_, "mark");
  WaitUntil(kFilterDrainTime + kKillTimeout, [&] {
    return poller_.marks() > marks || (!had_excess && poller_.requested() == StopReason::kExcess);
  });
  return poller_.marks() > marks && quiet_;
}

bool WrapperHost::WaitUntil(absl::Duration timeout, const std::function<bool()>& done) {
  const absl::Time deadline = SteadyNow() + timeout;
  while (!done() && !ended_ && SteadyNow() < deadline) {
    if (SteadyNow() >= next_measure_) {
      if (started_ && !status_) Tell(orders_, "measure");
      container_.Tend();
      next_measure_ = SteadyNow() + measure_interval_;
      measure_interval_ = std::min(2 * measure_interval_, kMeasureInterval);
    }
    poller_.Wait(std::min(deadline, next_measure_), {events_.get(), container_.descriptor()});
    ended_ = container_.HasEnded();
    ReadEvents();
  }
  return done();
}

void WrapperHost::Signal(const char* marker, absl::string_view signal) {
  // Errors are ignored: if the marker or the order is lost, the container is removed a little
  // later.
  WriteFile(job_.folder.control() / marker, "").IgnoreError();
  Tell(orders_, signal);
}

void WrapperHost::ReadEvents() {
  std::vector<std::string> lines = absl::StrSplit(unread_ + ReadReady(events_.get()), '\n');
  unread_ = lines.back();
  if (unread_.size() > kLongestEvent) unread_.clear();
  lines.pop_back();
  for (const std::string& line : lines) TakeEvent(absl::StrSplit(line, ' '));
}

// Handles one line from the wrapper's `events` pipe. The job can write to the pipe too, so a line
// may hold anything.
void WrapperHost::TakeEvent(const std::vector<std::string>& words) {
  const auto number = [&words](size_t index) -> int64_t {
    int64_t value = 0;
    return index < words.size() && absl::SimpleAtoi(words[index], &value) && value > 0 ? value : 0;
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

std::vector<std::string> ShellBesideWrapper(const ShellOptions& options) {
  return ShellArguments(absl::StrCat(SourceScriptDefaults(), ". ", kControlMount, "/env; ",
                                     SourcePassedOn(kControlMount)),
                        options);
}

}  // namespace buildml::agent
