// Doing work on several threads, and keeping it apart.

#include <latch>
#include <vector>

#include "common/base/keyed_lock.h"
#include "common/base/parallel.h"
#include "common/base/periodic_task.h"
#include "tests/support/testing.h"

namespace buildml {
namespace {

using testing::ErrorOf;
using testing::Ok;

TEST_CASE("parallel work runs at once, and takes each index once") {
  std::latch first_three(3);
  std::vector<int> calls(100);
  Ok(InParallel(calls.size(), 3, [&](size_t index) {
    if (index < 3) first_three.arrive_and_wait();
    ++calls[index];
    return absl::OkStatus();
  }));
  CHECK(calls == std::vector<int>(100, 1));
}

TEST_CASE("no parallel work starts after an error") {
  int calls = 0;
  const absl::Status status = InParallel(100, 1, [&calls](size_t index) {
    ++calls;
    return index == 2 ? absl::AbortedError("third") : absl::OkStatus();
  });
  CHECK(ErrorOf(status) == "third");
  CHECK(calls == 3);
}

TEST_CASE("a held key keeps out only the same key, until its work has ended") {
  KeyedLock locks;
  const auto impatient = [] { return true; };
  const auto nothing = [] { return absl::OkStatus(); };
  const absl::Status status = locks.With("a", impatient, [&] {
    CHECK(absl::IsCancelled(locks.With("a", impatient, nothing)));
    Ok(locks.With("b", impatient, nothing));
    return absl::AbortedError("failed");
  });
  CHECK(ErrorOf(status) == "failed");
  Ok(locks.With("a", impatient, nothing));
}

TEST_CASE("a periodic task runs again when it says, or sooner on request") {
  std::latch twice(2);
  std::latch third(1);
  int runs = 0;
  PeriodicTask task;
  task.Start(absl::ZeroDuration(), [&] {
    (++runs < 3 ? twice : third).count_down();
    return runs == 1 ? absl::Milliseconds(1) : absl::InfiniteDuration();
  });
  twice.wait();
  task.Request();
  third.wait();
  task.Stop();
  CHECK(runs == 3);
  CHECK(task.stopping());
}

}  // namespace
}  // namespace buildml
