#include "server/plan/jobs/planning_calls.h"

#include <atomic>
#include <latch>

#include "absl/time/clock.h"
#include "common/api/terms.h"
#include "common/http/pause.h"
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

TEST_CASE("a pause that a fork brings about holds back only forks") {
  RemoteCalls remote_calls({});
  const auto ask = [&](const std::string& scope, const absl::StatusOr<std::string>& answer) {
    v1::Run run;
    run.set_scope(scope);
    PlanningCalls calls(remote_calls, run);
    const auto work = [answer](const Cancelled&) { return answer; };
    return calls.RunToEnd(
        [&] { return calls.Ask({.remote = "hub", .key = "image", .work = work}).status(); },
        nullptr);
  };
  const std::string fork = std::string(kForkScopePrefix) + "refs/pull/1/head";
  const absl::Status busy =
      http::WithAskedPause(absl::UnavailableError("busy"), {.headers = {{"retry-after", "600"}}});
  CHECK_THAT(testing::ErrorOf(ask(fork, busy)), testing::Has("hub has asked for a pause"));
  CHECK_THAT(testing::ErrorOf(ask(fork, "digest")), testing::Has("hub has asked for a pause"));
  testing::Ok(ask("refs/heads/main", "digest"));
}

TEST_CASE("a working tree that waits counts against its token, and not its repository") {
  RemoteCalls remote_calls({}, {.stalled_callers = 0, .stall_time = absl::ZeroDuration()});
  v1::Run run;
  run.set_repository("vllm");
  run.set_actor("ci");
  run.set_scope(std::string(kTreeScopePrefix) + "ci");
  PlanningCalls calls(remote_calls, run);
  const auto silent = [](const Cancelled& cancelled) {
    while (!cancelled()) absl::SleepFor(absl::Milliseconds(1));
    return absl::CancelledError("cancelled");
  };
  const auto is_refused = [&](const std::string& callers) {
    return RemoteCalls::Caller(remote_calls, callers, [] { return false; }).ShouldStop();
  };
  const absl::Status status = calls.RunToEnd(
      [&] { return calls.Ask({.remote = "hub", .key = "image", .work = silent}).status(); },
      [&] {
        CHECK_FALSE(is_refused("vllm"));
        return is_refused(CallersOfTrees("ci"));
      });
  CHECK(absl::IsCancelled(status));
}

}  // namespace
}  // namespace buildml::server
