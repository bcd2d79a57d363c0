// Doing work on several threads, and keeping it apart.

#include <atomic>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "common/base/keyed_lock.h"
#include "common/base/parallel.h"
#include "common/base/periodic_task.h"
#include "common/base/worker_pool.h"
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

TEST_CASE("a key that fills its share of a pool leaves threads for other keys") {
  std::latch answer(1);
  std::latch other_done(1);
  std::latch all_done(10);
  WorkerPool pool({.threads = 3, .threads_per_key = 2});
  for (int i = 0; i < 10; ++i) {
    CHECK(pool.Post("silent", [&] {
      answer.wait();
      all_done.count_down();
    }) == (i < 2));
  }
  CHECK(pool.usage().queued == 8);
  CHECK(pool.Post("other", [&] { other_done.count_down(); }));
  other_done.wait();
  answer.count_down();
  all_done.wait();
  CHECK(pool.usage().threads == 3);
}

TEST_CASE("keys take turns in a full pool, each in its own order") {
  std::latch posted(1);
  std::latch done(5);
  std::string order;
  WorkerPool pool({.threads = 1});
  pool.Post([&] { posted.wait(); });
  for (const std::string name : {"a1", "a2", "a3", "b1", "b2"}) {
    CHECK_FALSE(pool.Post(name.substr(0, 1), [&, name] {
      order += name;
      done.count_down();
    }));
  }
  posted.count_down();
  done.wait();
  CHECK(order == "a1b1a2b2a3");
}

TEST_CASE("a pool's threads end when they are idle, and start again for more work") {
  std::atomic<int> calls = 0;
  WorkerPool pool({.threads = 4, .idle_time = absl::ZeroDuration()});
  CHECK(pool.usage().threads == 0);
  for (int round = 1; round <= 20; ++round) {
    for (int i = 0; i < 10; ++i) pool.Post([&calls] { ++calls; });
    while (pool.usage().threads > 0) std::this_thread::yield();
    CHECK(calls == round * 10);
  }
}

TEST_CASE("a pool that stops finishes the work that has begun, and drops the rest") {
  std::string done;
  WorkerPool pool({.threads = 1});
  std::latch posted(1);
  pool.Post([&] {
    posted.wait();
    while (pool.usage().queued > 0) std::this_thread::yield();
    done += "first";
  });
  pool.Post([&done] { done += "second"; });
  posted.count_down();
  pool.Stop();
  CHECK_FALSE(pool.Post([&done] { done += "late"; }));
  CHECK(done == "first");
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
