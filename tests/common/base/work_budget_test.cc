#include "common/base/work_budget.h"

#include <atomic>
#include <future>
#include <thread>

#include "common/base/cpu_turns.h"
#include "common/base/keyed_lock.h"
#include "common/base/paths.h"
#include "tests/support/testing.h"

namespace buildml {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

bool NeverCancelled() { return false; }

absl::Status ComputeForEver() {
  while (true) WorkBudget::Checkpoint();
}

absl::Status DoNothing() { return absl::OkStatus(); }

void AwaitWaiters(const CpuTurns& turns, size_t count) {
  while (turns.waiting() != count) std::this_thread::yield();
}

TEST_CASE("work past its budget is refused with the place that took the time, and stays refused") {
  WorkBudget budget({.limit = absl::Milliseconds(30), .task = "counting", .advice = "count less"});
  KeyedLock lock;
  const absl::Status refusal = budget.Run(NeverCancelled, [&] {
    const WorkLabel job({.file = "p.yml", .line = 3, .column = 1, .job = "a"});
    const WorkLabel expression({.file = "p.yml", .line = 7, .column = 9});
    return lock.With("key", NeverCancelled, ComputeForEver);
  });
  CHECK(absl::IsInvalidArgument(refusal));
  CHECK_THAT(ErrorOf(refusal), Has("p.yml:7:9: job \"a\": counting took over 30ms of CPU time, "));
  CHECK_THAT(ErrorOf(refusal), Has("% of it here; count less"));
  CHECK(budget.spent() > absl::Milliseconds(30));
  CHECK(budget.Run(NeverCancelled, DoNothing) == refusal);
  Ok(lock.With(
      "key", [] { return true; }, DoNothing));
}

TEST_CASE("a budget counts its own thread and what it is charged, and not a wait for another") {
  WorkBudget budget({.limit = absl::Milliseconds(50)});
  Ok(budget.Run(NeverCancelled, [] {
    std::thread([] {
      while (ThreadCpuTime() < absl::Milliseconds(60)) WorkBudget::Checkpoint();
    }).join();
    WorkBudget::Checkpoint();
    return absl::OkStatus();
  }));
  Ok(budget.Run(NeverCancelled, [] {
    WorkBudget::Charge(absl::Milliseconds(51));
    return absl::OkStatus();
  }));
  CHECK_THAT(ErrorOf(budget.Run(NeverCancelled, DoNothing)), Has("over 50ms"));
}

TEST_CASE("allowances raise a limit, up to ten times") {
  WorkBudget budget({.limit = absl::Seconds(1)});
  const auto use = [&budget](int allowed, int charged) {
    Ok(budget.Run(NeverCancelled, [=] {
      WorkBudget::Allow(absl::Seconds(allowed));
      WorkBudget::Charge(absl::Seconds(charged));
      return absl::OkStatus();
    }));
    return budget.Run(NeverCancelled, DoNothing);
  };
  Ok(use(5, 5));
  CHECK_THAT(ErrorOf(use(100, 5)), Has("over 10s"));
}

TEST_CASE("cancelled work stops, even if it catches every exception, and its budget lives on") {
  WorkBudget budget({.limit = absl::Hours(1)});
  bool begun = false;
  const auto work = [&begun] {
    begun = true;
    try {
      return ComputeForEver();
    } catch (const std::exception&) {
      return absl::OkStatus();
    }
  };
  CHECK(absl::IsCancelled(budget.Run([&begun] { return begun; }, work)));
  Ok(budget.Run(NeverCancelled, DoNothing));
}

TEST_CASE("a single match of a path pattern is stopped") {
  std::string path;
  for (int i = 0; i < 100'000; ++i) path += "a/";
  const PathPattern pattern = Ok(PathPattern::Parse("**/" + path + "b"));
  WorkBudget budget({.limit = absl::Milliseconds(20)});
  const auto match = [&]() -> absl::StatusOr<bool> { return pattern.Matches(path + path); };
  CHECK_THAT(ErrorOf(budget.Run(NeverCancelled, match)), Has("CPU time"));
}

TEST_CASE("while the turns are taken, light work goes on and heavy work waits") {
  CpuTurns turns(1, absl::Hours(1));
  REQUIRE(turns.Take("other", 0, NeverCancelled));
  WorkBudget budget(
      {.limit = absl::Hours(1), .turns = &turns, .owner = "own", .light = absl::Milliseconds(20)});
  const auto on_a_thread = [&budget](const WorkBudget::Cancelled& cancelled, auto work) {
    return std::async(std::launch::async, [&] { return budget.Run(cancelled, work); }).get();
  };
  Ok(on_a_thread(NeverCancelled, DoNothing));
  CHECK(absl::IsCancelled(on_a_thread([&] { return turns.waiting() == 1; }, ComputeForEver)));
  CHECK(turns.waiting() == 0);
}

TEST_CASE("turns go round the owners, and to an owner's oldest work first") {
  CpuTurns turns(1, absl::Hours(1));
  REQUIRE(turns.Take("first", 0, NeverCancelled));
  absl::Mutex mutex;
  std::vector<std::string> served;
  std::vector<std::jthread> threads;
  for (const auto& work : {std::pair("a", 3), std::pair("a", 2), std::pair("b", 9)}) {
    threads.emplace_back([&, work] {
      turns.Take(work.first, work.second, NeverCancelled);
      const absl::MutexLock lock(&mutex);
      served.push_back(work.first + std::to_string(work.second));
      turns.Leave();
    });
    AwaitWaiters(turns, threads.size());
  }
  turns.Leave();
  threads.clear();
  CHECK(served == std::vector<std::string>{"a2", "b9", "a3"});
}

TEST_CASE("a turn ends by itself when its holder blocks") {
  CpuTurns turns(1, absl::Milliseconds(1));
  REQUIRE(turns.Take("blocks", 0, NeverCancelled));
  CHECK(
      std::async(std::launch::async, [&] { return turns.Take("next", 1, NeverCancelled); }).get());
}

TEST_CASE("one thread at a time does large work") {
  CpuTurns turns(2);
  WorkBudget budget({.limit = absl::Hours(1), .turns = &turns});
  const auto try_on_a_thread = [&budget] {
    bool begun = false;
    const auto work = [&begun] {
      begun = true;
      const LargeWork large;
      return absl::OkStatus();
    };
    return std::async(std::launch::async, [&] { return budget.Run([&] { return begun; }, work); })
        .get();
  };
  CHECK(absl::IsCancelled(budget.Run(NeverCancelled, [&] {
    const LargeWork outer;
    { const LargeWork inner; }
    return try_on_a_thread();
  })));
  Ok(try_on_a_thread());
}

TEST_CASE("large work does not wait behind all that of another owner") {
  CpuTurns turns(2);
  std::vector<std::string> served;  // Guarded by the right to do large work.
  const auto do_large_work = [&](const std::string& owner, std::atomic<bool>& waits) {
    WorkBudget budget({.limit = absl::Hours(1), .turns = &turns, .owner = owner});
    bool begun = false;
    const auto note_wait = [&] {
      waits = begun;
      waits.notify_all();
      return false;
    };
    return budget.Run(note_wait, [&] {
      begun = true;
      const LargeWork large;
      served.push_back(owner);
      return absl::OkStatus();
    });
  };
  std::atomic<bool> a_waits = false;
  std::atomic<bool> b_waits = false;
  std::future<absl::Status> of_a;
  std::future<absl::Status> of_b;
  WorkBudget first({.limit = absl::Hours(1), .turns = &turns, .owner = "a"});
  Ok(first.Run(NeverCancelled, [&] {
    const LargeWork large;
    of_a = std::async(std::launch::async, [&] { return do_large_work("a", a_waits); });
    a_waits.wait(false);
    of_b = std::async(std::launch::async, [&] { return do_large_work("b", b_waits); });
    b_waits.wait(false);
    return absl::OkStatus();
  }));
  Ok(of_a.get());
  Ok(of_b.get());
  CHECK(served == std::vector<std::string>{"b", "a"});
}

TEST_CASE("large work has a turn before its owner's older work") {
  CpuTurns turns(1, absl::Hours(1));
  REQUIRE(turns.Take("other", 0, NeverCancelled));
  std::atomic<bool> both_wait = false;
  std::atomic<bool> older_has_gone = false;
  const std::jthread older([&] {
    turns.Take("own", 1, NeverCancelled);
    older_has_gone = true;
    turns.Leave();
  });
  AwaitWaiters(turns, 1);
  WorkBudget budget({.limit = absl::Hours(1), .turns = &turns, .owner = "own"});
  auto went_first = std::async(std::launch::async, [&] {
    return budget.Run(NeverCancelled, [&]() -> absl::StatusOr<bool> {
      const LargeWork large;
      WorkBudget::Charge(absl::Seconds(1));
      while (!both_wait) WorkBudget::Checkpoint();
      return !older_has_gone;
    });
  });
  AwaitWaiters(turns, 2);
  both_wait = true;
  turns.Leave();
  CHECK(Ok(went_first.get()));
}

}  // namespace
}  // namespace buildml
