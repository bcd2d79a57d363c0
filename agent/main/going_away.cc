#include "agent/main/going_away.h"

#include <algorithm>
#include <iostream>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "agent/main/join.h"
#include "agent/os/account.h"
#include "agent/os/files.h"
#include "agent/state/attempt_folder.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// The file in the state folder that holds the kernel's boot id, a line feed and the reason.
constexpr char kNoticeFile[] = "going-away";
constexpr absl::Duration kNoticeInterval = absl::Milliseconds(500);
// The shortest notice is 30 s.
constexpr absl::Duration kCloudInterval = absl::Seconds(1);

int64_t CountHeldAttempts(const Path& state_dir) {
  const Path root = state_dir / "attempts";
  int64_t count = 0;
  for (const std::string& id : ListFolder(root).value_or(std::vector<std::string>())) {
    if (Exists(AttemptFolder(root / id).order())) ++count;
  }
  return count;
}

}  // namespace

absl::StatusOr<bool> AnnounceGoingAway(Flags flags, const GoingAwayFlags& going) {
  const absl::StatusOr<absl::Duration> wait = ParseDuration(going.wait);
  RETURN_IF_ERROR(Annotate(wait.status(), "--wait"));
  if (going.reason.empty()) return absl::InvalidArgumentError("--reason: it is empty");
  if (!flags.config && !flags.state_dir && Exists(kServiceConfig)) flags.config = kServiceConfig;
  ASSIGN_OR_RETURN(const Settings settings, ResolveSettings(flags, kServiceStateDir));
  std::error_code error;
  const Path state_dir = std::filesystem::absolute(settings.state_dir, error);
  if (const auto owner = Account::Owning(state_dir); owner && IsRoot() && owner->user != 0) {
    RETURN_IF_ERROR(owner->Become());
  }
  if (!MayUseFolder(state_dir) || !Exists(state_dir / "instance-id")) {
    return absl::InvalidArgumentError(absl::StrCat(
        state_dir.string(), " is not the state folder of an agent that this user may reach; give ",
        "the agent's --state-dir or --config, as its user or as root"));
  }
  if (going.undo) {
    RETURN_IF_ERROR(RemoveTree(state_dir / kNoticeFile));
    std::cout << "the notice is withdrawn\n";
    return true;
  }
  RETURN_IF_ERROR(WriteFileDurably(state_dir / kNoticeFile,
                                   absl::StrCat(settings.attempts.boot_id, "\n", going.reason)));
  const absl::Time deadline = SteadyNow() + *wait;
  const auto is_running = [&state_dir] { return IsLocked(state_dir / "lock"); };
  // Waits for the agent to read the notice, since a job may come until then.
  if (is_running()) absl::SleepFor(std::min(*wait, 2 * kNoticeInterval));
  while (CountHeldAttempts(state_dir) > 0 && is_running() && SteadyNow() < deadline) {
    absl::SleepFor(absl::Milliseconds(100));
  }
  const int64_t held = CountHeldAttempts(state_dir);
  std::cout << "this host takes no more jobs, and "
            << (held == 0 ? "has none" : "still has " + Count(held, "job"))
            << (is_running() ? "" : "; its agent is not running") << "\n";
  return held == 0;
}

NoticeWatcher::NoticeWatcher(const Settings& settings, Path state_dir, HostReporter& reporter)
    : state_dir_(std::move(state_dir)),
      boot_id_(settings.attempts.boot_id),
      reporter_(reporter),
      cloud_(settings.cloud, ending_.AsCancelled()) {
  ReadNotice();
  file_poller_.Start(kNoticeInterval, [this] {
    ReadNotice();
    return kNoticeInterval;
  });
  if (settings.cloud.cloud == Cloud::kNone) return;
  cloud_poller_.Start(absl::ZeroDuration(), [this] {
    AskCloud();
    return kCloudInterval;
  });
}

void NoticeWatcher::ReadNotice() {
  const Path file = state_dir_ / kNoticeFile;
  const std::string text = Exists(file) ? ReadFile(file, MiB(1)).value_or("") : "";
  absl::string_view reason = text;
  if (!absl::ConsumePrefix(&reason, boot_id_ + "\n")) reason = "";
  reporter_.SetGoingAway(HostReporter::Notice::kCommand, Shorten(reason));
}

void NoticeWatcher::AskCloud() {
  const absl::StatusOr<std::string> reason = cloud_.Ask();
  if (ending_.raised()) return;
  // After a failure the last answer stands.
  if (reason.ok()) reporter_.SetGoingAway(HostReporter::Notice::kCloud, *reason);
  if (std::exchange(cloud_failed_, !reason.ok()) == !reason.ok()) return;
  reason.ok() ? LogInfo("the cloud's notices can be read again")
              : LogWarning("cannot read the cloud's notices, and will keep trying: ",
                           Printable(reason.status().message()));
}

}  // namespace buildml::agent
