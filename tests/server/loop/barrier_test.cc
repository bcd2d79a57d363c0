#include "server/loop/barrier.h"

#include <string>
#include <vector>

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using Heard = std::vector<std::string>;

// A barrier whose keeper is the test, and whose bucket starts out up to date.
struct KeptBarrier {
  KeptBarrier() {
    barrier.Enable([this] { ++wakes; });
    barrier.Then([] {});
    barrier.Pass(Mark());
  }

  int64_t Mark() const {
    const int64_t mark = barrier.NextRound().value_or(0);
    REQUIRE(mark > 0);
    return mark;
  }

  void Commit() {
    barrier.BeginBatch();
    barrier.EndBatch(true);
  }

  void Order(const std::string& name) {
    barrier.Then([this, name] { heard.push_back(name); });
  }

  void Reply(const std::string& name) {
    barrier.Ask([this, name](const absl::Status& status) {
      heard.push_back(status.ok() ? name : name + " refused");
    });
  }

  Barrier barrier;
  int wakes = 0;
  Heard heard;
};

TEST_CASE("a barrier that is not enabled holds nothing back") {
  Barrier barrier;
  barrier.BeginBatch();
  barrier.EndBatch(true);
  barrier.Close();
  bool has_run = false;
  barrier.Then([&has_run] { has_run = true; });
  CHECK(has_run);
  CHECK(barrier.WaitUnlessStalled().ok());
}

TEST_CASE_METHOD(KeptBarrier, "nobody waits while the bucket has every commit") {
  barrier.BeginBatch();
  barrier.EndBatch(false);
  Reply("read");
  CHECK(heard == Heard{"read"});
  Commit();
  CHECK_FALSE(barrier.NextRound().has_value());
}

TEST_CASE_METHOD(KeptBarrier, "one round serves those whose commits came before its start") {
  Commit();
  Order("first");
  Commit();
  Reply("second");
  const int64_t mark = Mark();
  Reply("saw nothing newer");
  Commit();
  Order("late");
  CHECK(heard.empty());
  barrier.Pass(mark);
  CHECK(heard == Heard{"first", "second", "saw nothing newer"});
  barrier.Pass(Mark());
  CHECK(heard.back() == "late");
}

TEST_CASE_METHOD(KeptBarrier, "a reader who comes during a batch waits for that batch too") {
  const bool has_written = GENERATE(false, true);
  barrier.BeginBatch();
  Reply("read");
  barrier.Pass();
  CHECK(heard.empty());
  CHECK_FALSE(barrier.NextRound().has_value());
  const int wakes_before = wakes;
  barrier.EndBatch(has_written);
  CHECK(wakes > wakes_before);
  barrier.Pass();
  CHECK(heard.empty() == has_written);
  CHECK(barrier.NextRound().has_value() == has_written);
}

TEST_CASE_METHOD(KeptBarrier, "a waiter who comes while others pass does not overtake them") {
  barrier.NoteChange();
  barrier.Then([this] {
    Order("second");
    heard.emplace_back("first");
  });
  barrier.Pass(Mark());
  CHECK(heard == Heard{"first", "second"});
}

TEST_CASE_METHOD(KeptBarrier, "an outage refuses replies and keeps orders") {
  Commit();
  Order("order");
  Reply("reply");
  barrier.Refuse(absl::UnavailableError("the bucket is away"));
  CHECK(heard == Heard{"reply refused"});
  barrier.Pass(Mark());
  CHECK(heard == Heard{"reply refused", "order"});
}

TEST_CASE_METHOD(KeptBarrier, "a stop lets nothing through that the bucket lacks") {
  Commit();
  Order("order");
  Reply("reply");
  CHECK(absl::IsCancelled(barrier.Wait([] { return true; })));
  barrier.Close();
  Order("later order");
  CHECK(heard == Heard{"reply refused"});
  CHECK(absl::IsUnavailable(barrier.Wait(nullptr)));
  CHECK(barrier.waiting() == 0);
}

}  // namespace
}  // namespace buildml::server
