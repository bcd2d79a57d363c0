#include "server/storage/git/stall.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <fstream>
#include <optional>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/clock.h"
#include "common/base/containment.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::server {
namespace {

constexpr int kLooksPerLimit = 4;
constexpr absl::Duration kTimeToTidy = absl::Seconds(1);
constexpr int64_t kKeptErrorText = int64_t{16} << 10;
// The share of a CPU from which a process counts as busy. One that only waits on the network uses
// less.
constexpr double kBusyShare = 0.02;

struct Activity {
  int64_t bytes = 0;
  absl::Duration cpu;
};

// The activity of all the processes in a session. One that ends while it is being read counts for
// nothing.
Activity ActivityOf(pid_t session) {
  Activity activity;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error)) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(entry->path().filename().string(), &pid) || getsid(pid) != session) {
      continue;
    }
    std::ifstream io(entry->path() / "io");
    std::string name;
    for (int64_t count = 0; io >> name >> count;) {
      if (name == "rchar:" || name == "wchar:") activity.bytes += count;
    }
    clockid_t clock = 0;
    timespec used = {};
    if (clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0) {
      activity.cpu += absl::DurationFromTimespec(used);
    }
  }
  return activity;
}

absl::Status ExitError(const Command& command, int exit_code, int errors) {
  ASSIGN_OR_RETURN(const int64_t size, FileSize(errors));
  ASSIGN_OR_RETURN(const std::string text,
                   ReadAt(errors, std::max<int64_t>(size - kKeptErrorText, 0), kKeptErrorText));
  const absl::string_view said = absl::StripAsciiWhitespace(text);
  if (!said.empty()) return absl::UnknownError(PrintableLines(said));
  return absl::UnknownError(absl::StrCat(command.argv[0], " exited with status ", exit_code));
}

}  // namespace

absl::Status RunUnlessStalled(const Command& command, absl::Duration limit, const Path& scratch,
                              const std::function<bool()>& cancelled,
                              const std::function<bool()>& is_in_the_way) {
  ASSIGN_OR_RETURN(const Fd errors, OpenFile(scratch / "errors", O_RDWR | O_CREAT | O_TRUNC, 0600));
  ASSIGN_OR_RETURN(Process process, Process::Start(command, {.err = errors.get()}));
  ASSIGN_OR_RETURN(const Tether tether, IsContained() ? Tether::Tie(process.pid()) : Tether());
  const absl::Cleanup end_gently = [&process] {
    process.SignalGroup(SIGTERM);
    pollfd exit = {process.exit_fd(), POLLIN, 0};
    // The process is left uncollected, so that its destructor still kills the rest of its group.
    poll(&exit, 1, PollTimeout(kTimeToTidy));
  };
  const absl::Duration interval = limit / kLooksPerLimit;
  absl::Time next_look = SteadyNow() + interval;
  Activity last;
  for (int idle_looks = 0; idle_looks < kLooksPerLimit;) {
    if (const std::optional<int> exit_code = process.Wait(absl::Milliseconds(100))) {
      return *exit_code == 0 ? absl::OkStatus() : ExitError(command, *exit_code, errors.get());
    }
    if (cancelled && cancelled()) return absl::CancelledError("cancelled");
    if (is_in_the_way && is_in_the_way() && FileSize(errors.get()).value_or(0) == 0) {
      return absl::AbortedError(absl::StrCat(command.argv[0], " was silent and in the way"));
    }
    if (SteadyNow() < next_look) continue;
    next_look = SteadyNow() + interval;
    const Activity now = ActivityOf(process.pid());
    const bool idle = now.bytes == last.bytes && now.cpu - last.cpu < interval * kBusyShare;
    idle_looks = idle ? idle_looks + 1 : 0;
    last = now;
  }
  return absl::DeadlineExceededError(
      absl::StrCat(command.argv[0], " received nothing for ", HumanDuration(limit)));
}

}  // namespace buildml::server
