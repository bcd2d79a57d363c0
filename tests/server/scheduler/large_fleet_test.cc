// With more hosts than a job is tried on.

#include <algorithm>
#include <random>
#include <set>

#include "absl/strings/str_cat.h"
#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

void AddHosts(Rig& rig, int count, const HostDef& host) {
  rig.batching = true;
  for (int number = 0; number < count; ++number) rig.AddHost(absl::StrCat("h", number), host);
  rig.batching = false;
  rig.Settle();
}

TEST_CASE("The index of free resources finds exactly the hosts that have enough") {
  std::mt19937 random(1);
  const auto amounts = [&random] {
    FreeIndex::Amounts drawn = {};
    for (size_t resource = 0; resource < 3; ++resource) drawn.at(resource) = random() % 4;
    return drawn;
  };
  FreeIndex index;
  std::vector<Agent> agents(70);
  std::map<Agent*, FreeIndex::Amounts> free;
  for (int step = 0; step < 500; ++step) {
    Agent& agent = agents[random() % agents.size()];
    if (!free.contains(&agent)) agent.index_slot.slot = index.Add(agent);
    index.Set(agent.index_slot.slot, free[&agent] = amounts());
    if (random() % 5 == 0) {
      index.Remove(agent.index_slot.slot);
      free.erase(&agent);
    }
    const FreeIndex::Amounts wanted = amounts();
    std::set<Agent*> expected;
    for (const auto& [host, has] : free) {
      if (has[0] > 0 && std::ranges::equal(has, wanted, std::greater_equal()))
        expected.insert(host);
    }
    std::set<Agent*> found;
    index.Visit(wanted, [&found](Agent& host) { return found.insert(&host).second; });
    REQUIRE(found == expected);
  }
}

TEST_CASE_METHOD(Rig,
                 "Every slot of a large fleet is filled, as far as CPU jobs may use GPU hosts") {
  const bool has_gpus = GENERATE(false, true);
  AddHosts(*this, 40, {.cpus = 4, .gpus = has_gpus ? 2 : 0});
  const RunId run = Submit(Copies(170, {"j"}));
  CHECK(RunOf(run).counts().running() == (has_gpus ? 80 : 160));
}

TEST_CASE_METHOD(Rig, "The one warm host of a large fleet is found") {
  AddHosts(*this, 60, {.cpus = 2});
  GiveCache("h47", "ccache");
  Submit({{.name = "a", .cache = "ccache"}});
  CHECK(Running() == "a@h47");
}

TEST_CASE_METHOD(Rig, "Hosts of nearly one size each take only what fits") {
  AddHost("less", {.memory_gib = 62});
  const RunId run = Submit({{.name = "a", .memory_gib = 63}});
  CHECK_THAT(JobOf(run, "a").reason(), Has("no host fits"));
  AddHost("more", {.memory_gib = 63});
  CHECK(Running() == "a@more");
}

TEST_CASE_METHOD(Rig, "Small jobs do not starve a large one on a large fleet") {
  AddHosts(*this, 20, {.cpus = 2, .gpus = 2});
  for (const JobDef& job : Copies(40, {.name = "first", .gpus = 1})) {
    Submit({job});
    Wait(absl::Seconds(1));
  }
  const RunId large = Submit({{.name = "large", .gpus = 2}});
  Wait(absl::Seconds(1));
  Submit(Copies(60, {.name = "later", .gpus = 1}));
  // One job of each host, and then the other.
  for (const int parity : {0, 1}) {
    for (int index = parity; index < 40; index += 2) Finish(absl::StrCat("first", index));
  }
  CHECK(States(large) == "running");
}

TEST_CASE_METHOD(Rig, "A restart rewrites no job of a long queue, unless the fleet stays away") {
  AddHost("h");
  const RunId run = Submit(Copies(600, {"j"}));
  batching = true;
  Restart();
  scheduler().Advance(now());
  SECTION("it comes back") {
    Attach("h");
    scheduler().Advance(now());
    CHECK(scheduler().TakeChanges().jobs.empty());
  }
  SECTION("it does not") {
    Wait(absl::Seconds(1));
    CHECK_THAT(JobOf(run, "j599").reason(), Has("it is offline"));
  }
}

TEST_CASE_METHOD(Rig, "The parts of a key take no memory once they are stored") {
  auto plan = std::make_shared<records::ExecutionPlan>();
  v1::JobSpec& spec = *plan->mutable_spec();
  spec.set_script("a");
  spec.mutable_image()->set_digest("sha256:image");
  spec.mutable_requirements()->set_arch("x86_64");
  spec.mutable_requirements()->set_millicpus(1000);
  plan->add_parts()->set_name("script");
  const bool is_cached = GENERATE(true, false);
  if (!is_cached) plan->clear_parts();
  AddHost("h");
  Submit({{.name = "a", .answer = Prepared::Work{.plan = plan}}});
  const std::optional<RunningAttempt> running =
      scheduler().FindRunning(AttemptOf("a").assignment.attempt_id());
  REQUIRE(running.has_value());
  CHECK(running->plan->parts().Capacity() == 0);
}

TEST_CASE_METHOD(Rig, "A phase is stored a moment later") {
  AddHost("h");
  const RunId run = Submit({{"a"}});
  CHECK(ExecutionOf(run, "a").attempts(0).phase() == v1::ATTEMPT_PHASE_ASSIGNED);
  Wait(SchedulerSettings().phase_delay);
  CHECK(ExecutionOf(run, "a").attempts(0).phase() == v1::ATTEMPT_PHASE_RUNNING);
}

}  // namespace
}  // namespace buildml::server
