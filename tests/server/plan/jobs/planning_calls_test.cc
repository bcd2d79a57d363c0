#include "server/plan/jobs/planning_calls.h"

#include <atomic>
#include <latch>

#include "server/plan/jobs/run_pins.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

TEST_CASE("jobs that wait for one pin share its call, and get the answer in their order") {
  std::latch answer(1);
  std::atomic<int> tries = 0;
  RemoteCalls remote_calls({});
  PlanningCalls calls(remote_calls, v1::Run());
  RunPins pins(Pins(), calls);
  int resolves = 0;
  const auto look_up = [&](const Cancelled&) {
    ++tries;
    answer.wait();
    return "digest";
  };
  // The tickets that a pass at a job is left waiting for.
  const auto pass = [&](const PlanningCalls::Tickets& earlier) {
    calls.BeginJob(earlier);
    const absl::StatusOr<std::string> pinned = pins.Pin("image", [&] {
      ++resolves;
      return calls.Ask({.remote = "hub", .key = "image", .work = look_up});
    });
    PlanningCalls::Tickets awaited = calls.EndJob();
    CHECK(IsUnanswered(pinned.status()) == !awaited.empty());
    return awaited;
  };
  const PlanningCalls::Tickets first = pass({});
  CHECK(pass({}) == first);
  CHECK(resolves == 1);
  answer.count_down();
  testing::Ok(remote_calls.Wait(*first.at(0), "", nullptr));
  CHECK(pass({}) == first);
  CHECK(pass(first).empty());
  CHECK(pass({}).empty());
  CHECK(pins.Find("image") == "digest");
  CHECK(tries == 1);
}

}  // namespace
}  // namespace buildml::server
