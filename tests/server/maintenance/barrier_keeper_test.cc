#include "server/maintenance/barrier_keeper.h"

#include <atomic>

#include "absl/synchronization/notification.h"
#include "server/loop/loop.h"
#include "server/storage/db/database.h"
#include "server/storage/db/migrate.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

TEST_CASE("all who come during a round share the next") {
  Barrier barrier;
  absl::Notification round_began;
  absl::Notification round_may_end;
  std::atomic<int> passed = 0;
  const BarrierKeeper keeper(barrier, [&](const auto&) {
    if (!round_began.HasBeenNotified()) round_began.Notify();
    round_may_end.WaitForNotification();
    return absl::OkStatus();
  });
  barrier.Then([&passed] { ++passed; });
  round_began.WaitForNotification();
  for (int count = 0; count < 100; ++count) {
    barrier.NoteChange();
    barrier.Then([&passed] { ++passed; });
  }
  CHECK(keeper.stats().waiting == 101);
  round_may_end.Notify();
  CHECK(barrier.WaitUnlessStalled().ok());
  CHECK(passed == 101);
  CHECK(keeper.stats().rounds == 2);
}

TEST_CASE("past its patience an outage refuses replies, and orders go out after it") {
  Barrier barrier;
  std::atomic<bool> is_down = true;
  std::atomic<bool> has_ordered = false;
  const BarrierKeeper keeper(
      barrier,
      [&is_down](const auto&) {
        return is_down ? absl::UnavailableError("the bucket is down") : absl::OkStatus();
      },
      absl::Milliseconds(20));
  barrier.Then([&has_ordered] { has_ordered = true; });
  const absl::Status refusal = barrier.WaitUnlessStalled();
  CHECK(absl::IsUnavailable(refusal));
  CHECK(refusal.message().find("may or may not last") != absl::string_view::npos);
  CHECK_FALSE(has_ordered);
  is_down = false;
  CHECK(barrier.Wait(nullptr).ok());
  CHECK(has_ordered);
  CHECK(keeper.stats().behind == absl::ZeroDuration());
}

TEST_CASE("a stop answers the calls that have been committed") {
  const TempDir folder = testing::Ok(TempDir::Create());
  Loop loop(SchedulerSettings(), testing::Ok(OpenMigrated(folder.path())));
  std::atomic<bool> is_answered = false;
  // No round succeeds until the loop is stopping.
  const BarrierKeeper keeper(loop.barrier(), [&loop](const auto&) {
    const bool is_running = loop.Call([](LoopContext&) { return absl::OkStatus(); }).ok();
    return is_running ? absl::UnavailableError("the bucket is down") : absl::OkStatus();
  });
  testing::Ok(loop.Start({}));
  loop.barrier().Ask([&is_answered](const absl::Status& status) { is_answered = status.ok(); });
  loop.Stop();
  CHECK(is_answered);
}

}  // namespace
}  // namespace buildml::server
