#include "server/plan/bake/confine.h"

#include <fcntl.h>
#include <poll.h>
#include <seccomp.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <memory>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/base/work_budget.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kCpuTimeLimit = absl::Seconds(30);
// Only a program that hangs without computing meets this limit.
constexpr absl::Duration kTimeLimit = absl::Minutes(10);
// What the thread's WorkBudget is raised by for each program: several times what buildx takes.
constexpr absl::Duration kTimePerProgram = absl::Milliseconds(250);
// A program that has run for this long can be cancelled, however little it has computed.
constexpr absl::Duration kUnwatchedTime = absl::Seconds(2);
constexpr int kWatchMilliseconds = 5;
constexpr int kLongProgramNice = 10;
constexpr rlim_t kMemoryLimit = rlim_t{2} << 30;
constexpr rlim_t kOutputLimit = rlim_t{16} << 20;
constexpr size_t kKeptErrorBytes = 4096;

// libseccomp returns a negated errno.
absl::Status SeccompStatus(int result) {
  if (result == 0) return absl::OkStatus();
  errno = -result;
  return ErrnoError("cannot set a seccomp filter");
}

// Adds rules that forbid sockets and fake the creation of files and folders. Even with --print,
// buildx 0.13 creates or empties each output's `dest`, wherever that is. Refusing would fail honest
// files too, so mkdirat and openat return 0: success, or the descriptor of /dev/null. Go makes no
// other calls for this.
absl::Status AddConfinementRules(scmp_filter_ctx filter) {
  constexpr uint32_t kPretend = SCMP_ACT_ERRNO(0);
  RETURN_IF_ERROR(
      SeccompStatus(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EACCES), SCMP_SYS(socket), 0)));
  RETURN_IF_ERROR(SeccompStatus(seccomp_rule_add(filter, kPretend, SCMP_SYS(mkdirat), 0)));
  for (const scmp_datum_t flag : {O_CREAT, O_TRUNC}) {
    const scmp_arg_cmp has_flag = {
        .arg = 2, .op = SCMP_CMP_MASKED_EQ, .datum_a = flag, .datum_b = flag};
    RETURN_IF_ERROR(
        SeccompStatus(seccomp_rule_add_array(filter, kPretend, SCMP_SYS(openat), 1, &has_flag)));
  }
  return absl::OkStatus();
}

// The filter binds the calling thread and its children for good. It kills a thread that makes a
// system call of another architecture, whose numbers the rules would not match.
absl::Status ConfineThread() {
  // libseccomp keeps the kernel's features in globals that it does not lock.
  static absl::Mutex library_mutex(absl::kConstInit);
  const absl::MutexLock lock(&library_mutex);
  const std::unique_ptr<void, void (*)(scmp_filter_ctx)> filter(seccomp_init(SCMP_ACT_ALLOW),
                                                                seccomp_release);
  if (filter == nullptr) return SeccompStatus(-ENOMEM);
  // Without SYSRAWRC, every refusal by the kernel is reported as ECANCELED.
  RETURN_IF_ERROR(SeccompStatus(seccomp_attr_set(filter.get(), SCMP_FLTATR_API_SYSRAWRC, 1)));
  RETURN_IF_ERROR(AddConfinementRules(filter.get()));
  return SeccompStatus(seccomp_load(filter.get()));
}

absl::StatusOr<Process> StartConfined(const Command& command, const Stdio& stdio) {
  absl::StatusOr<Process> process;
  std::thread([&] {
    const absl::Status confined = ConfineThread();
    process = confined.ok() ? Process::Start(command, stdio) : confined;
  }).join();
  return process;
}

// The CPU time of a child that has not been collected. Zero if it cannot be read.
absl::Duration CpuTimeOf(const Process& process) {
  clockid_t clock = 0;
  timespec time = {};
  if (clock_getcpuclockid(process.pid(), &clock) == 0) clock_gettime(clock, &time);
  return absl::DurationFromTimespec(time);
}

// Waits for the program's exit status, and charges its CPU time to the thread's WorkBudget.
absl::StatusOr<int> AwaitWithinBudget(Process& process) {
  WorkBudget::Allow(kTimePerProgram);
  absl::Duration used;
  for (absl::Duration waited; waited < kTimeLimit;) {
    const absl::Time start = SteadyNow();
    pollfd exit = {process.exit_fd(), POLLIN, 0};
    const bool has_ended = poll(&exit, 1, kWatchMilliseconds) > 0;
    waited += SteadyNow() - start;
    const absl::Duration more = std::max(CpuTimeOf(process) - used, absl::ZeroDuration());
    used += more;
    WorkBudget::Charge(more);
    if (has_ended) return process.Wait().value_or(-1);
    if (used > kCpuTimeLimit) {
      return absl::InvalidArgumentError(
          absl::StrCat("it took over ", HumanDuration(kCpuTimeLimit), " of CPU time"));
    }
    if (used <= kTimePerProgram && waited < kUnwatchedTime) continue;
    if (used > kTimePerProgram) setpriority(PRIO_PGRP, process.pid(), kLongProgramNice);
    // The checkpoint may wait for a turn at the CPU, and then the program must wait too.
    process.SignalGroup(SIGSTOP);
    WorkBudget::Checkpoint();
    process.SignalGroup(SIGCONT);
  }
  return absl::InvalidArgumentError(absl::StrCat("it took over ", HumanDuration(kTimeLimit)));
}

}  // namespace

absl::StatusOr<Output> RunConfined(const Command& command, const Path& scratch) {
  const WorkLabel label({.activity = "evaluating bake files"});
  ASSIGN_OR_RETURN(const Fd out, OpenFile(scratch / "stdout", O_RDWR | O_CREAT | O_TRUNC));
  ASSIGN_OR_RETURN(const Fd err, OpenFile(scratch / "stderr", O_RDWR | O_CREAT | O_TRUNC));
  ASSIGN_OR_RETURN(Process process, StartConfined(command, {.out = out.get(), .err = err.get()}));
  // The results of prlimit are ignored, since it fails only if the limit is lower already.
  const rlimit memory = {kMemoryLimit, kMemoryLimit};
  const rlimit file_size = {kOutputLimit, kOutputLimit};
  prlimit(process.pid(), RLIMIT_DATA, &memory, nullptr);
  prlimit(process.pid(), RLIMIT_FSIZE, &file_size, nullptr);

  ASSIGN_OR_RETURN(const int exit_code, AwaitWithinBudget(process));
  ASSIGN_OR_RETURN(const int64_t size, FileSize(out.get()));
  if (static_cast<rlim_t>(size) >= kOutputLimit) {
    return absl::InvalidArgumentError(absl::StrCat("it printed over ", kOutputLimit >> 20, " MiB"));
  }
  Output output{.exit_code = exit_code};
  ASSIGN_OR_RETURN(output.out, ReadAt(out.get(), 0, size));
  ASSIGN_OR_RETURN(output.err, ReadAt(err.get(), 0, kKeptErrorBytes));
  return output;
}

}  // namespace buildml::server
