// With more needs and owners waiting than a pass looks at.

#include <algorithm>
#include <random>

#include "absl/strings/str_cat.h"
#include "tests/server/scheduler/rig.h"

namespace buildml::server {
namespace {

// More than UpkeepBudget::kFew, and than any sample.
constexpr int kManyShapes = 200;

// Jobs like `model` that each ask for a little more memory than the one before.
std::vector<JobDef> Shapes(int count, const JobDef& model) {
  std::vector<JobDef> jobs = Copies(count, model);
  for (int index = 0; index < count; ++index) {
    jobs[index].edit = [index](v1::JobSpec& spec) {
      v1::Requirements& asked = *spec.mutable_requirements();
      asked.set_memory_bytes(asked.memory_bytes() + KiB(index + 1).count());
    };
  }
  return jobs;
}

// A Ranking with what it points to. Each TenantQueue has one execution.
struct RankedQueues {
  struct Item {
    NeedQueue need_queue;
    TenantQueue tenant_queue;
    Execution execution;
  };

  Item& Add(const std::string& repository, const std::string& scope, int64_t cpus, int64_t memory,
            int priority = 0) {
    Item& item = *items.emplace_back(std::make_unique<Item>());
    auto plan = std::make_shared<records::ExecutionPlan>();
    plan->mutable_spec()->set_repository(repository);
    plan->mutable_spec()->set_scope(scope);
    v1::Requirements& asked = *plan->mutable_spec()->mutable_requirements();
    asked.set_millicpus(cpus);
    asked.set_memory_bytes(memory);
    item.need_queue.need.requirements = asked;
    item.execution.plan = std::move(plan);
    item.execution.record.set_id(++last_id);
    item.execution.record.set_priority(priority);
    item.tenant_queue = {&item.need_queue, {&item.execution}, now};
    ranking.Put(item.tenant_queue, item.execution);
    return item;
  }

  // The documented order, worked out the slow way.
  const TenantQueue* Expected() const {
    const auto share = [this](const std::string& repository, const std::string& scope) {
      absl::Time served = now;
      for (const auto& item : items) {
        const v1::JobSpec& spec = item->execution.spec();
        if (spec.repository() != repository || (!scope.empty() && spec.scope() != scope)) continue;
        served = std::min(served, item->tenant_queue.served);
      }
      const int64_t periods = (now - served) / settings.ageing;
      return usage.Fraction(repository, scope) - static_cast<double>(periods) / 10;
    };
    const auto key = [&share](const std::unique_ptr<Item>& item) {
      const v1::JobSpec& spec = item->execution.spec();
      return std::tuple(-item->execution.record.priority(), share(spec.repository(), ""),
                        share(spec.repository(), spec.scope()), item->execution.record.id());
    };
    return items.empty() ? nullptr : &(*std::ranges::min_element(items, {}, key))->tenant_queue;
  }

  SchedulerSettings settings;
  Usage usage;
  absl::Time now = absl::UnixEpoch();
  Ranking ranking{settings, usage};
  std::vector<std::unique_ptr<Item>> items;
  int64_t last_id = 0;
};

TEST_CASE_METHOD(RankedQueues, "A ranking keeps the order as jobs, usage and time change") {
  std::mt19937 random(1);
  const auto draw = [&random](size_t bound) { return static_cast<int>(random() % bound); };
  usage.SetCapacity({.millicpus = 400});
  for (int step = 0; step < 600; ++step) {
    now += absl::Minutes(draw(4));
    ranking.Age(now);
    if (items.size() < 5 || (items.size() < 30 && draw(2) == 0)) {
      Add(absl::StrCat("r", draw(4)), absl::StrCat("s", draw(3)), 1 + draw(9), 1 + draw(9),
          draw(8) == 0 ? 1 : 0);
    } else {
      const auto item = items.begin() + draw(items.size());
      const v1::JobSpec spec = (*item)->execution.spec();
      ranking.Erase((*item)->tenant_queue);
      items.erase(item);
      usage.Charge(spec, 1);
      ranking.Rerank(spec.repository(), spec.scope());
    }
    REQUIRE(ranking.First() == Expected());
    const JobSize room = {{draw(6), draw(6)}};
    const bool any_fits = std::ranges::any_of(items, [&room](const auto& item) {
      return JobSize::Of(item->need_queue.need.requirements, {}).IsWithin(room);
    });
    REQUIRE(ranking.Any([&room](const JobSize& size) { return size.IsWithin(room); }) == any_fits);
  }
}

TEST_CASE_METHOD(RankedQueues, "A search looks at few of the sizes that have no room") {
  const std::string varied = GENERATE("need", "scope", "repository");
  // Half lack CPUs and half lack memory, so the least of each over all of them would fit.
  for (int number = 0; number < 2000; ++number) {
    const std::string name = absl::StrCat(number);
    Add(varied == "repository" ? name : "r", varied == "scope" ? name : "s",
        number % 2 == 0 ? 10'000 + number : 1, number % 2 == 0 ? 1 : 10'000 + number);
  }
  const TenantQueue* const small = &Add("r", "s", 5, 5).tenant_queue;
  int looks = 0;
  const auto fits = [&looks](const JobSize& size) {
    ++looks;
    return size.IsWithin({{10, 10}});
  };
  std::vector<TenantQueue*> found;
  ranking.Sample(
      32, fits, [](const TenantQueue&) { return true; }, found);
  CHECK(found.at(0) == small);
  CHECK(looks < 200);
}

TEST_CASE_METHOD(Rig, "Jobs that fit go in the fair order from behind many that do not") {
  AddHost("h", {.cpus = 8});
  Submit({{.name = "long", .cpus = 5}}, {.repository = "a"});
  Submit(Shapes(kManyShapes, {.name = "wide", .cpus = 4, .priority = 1}), {.repository = "c"});
  batching = true;
  Submit(Copies(3, {"a"}), {.repository = "a"});
  Submit(Copies(2, {"b"}), {.repository = "b"});
  batching = false;
  Settle();
  CHECK(Running() == "a0@h b0@h b1@h long@h");
}

TEST_CASE_METHOD(Rig, "One pass fills an idle fleet from many scopes, one job of each first") {
  batching = true;
  for (int scope = 0; scope < 100; ++scope) {
    Submit(Shapes(2, {.name = absl::StrCat("s", scope, "-")}), {.scope = absl::StrCat(scope)});
  }
  Settle();
  AddHost("h", {.cpus = 100});
  scheduler().Advance(now());
  Commit();
  std::set<std::string> scopes;
  for (const auto& [id, attempt] : agents.at("h").attempts) {
    scopes.insert(attempt.assignment.spec().scope());
  }
  CHECK(scopes.size() == 100);
}

TEST_CASE_METHOD(Rig, "The first of many needs holds a host, and a short job still fills in") {
  AddHost("h", {.cpus = 4});
  Teach("first", absl::Hours(1));
  Teach("short", absl::Minutes(1));
  Submit({{.name = "first", .cpus = 3}});
  Submit({{.name = "large", .cpus = 4, .priority = 2}});
  const RunId many = Submit(Shapes(kManyShapes, {.name = "small", .priority = 1}));
  Submit({{"short"}}, {.repository = "other"});
  CHECK(Running() == "first@h short@h");
  CHECK(Explain(many, "small199").position() == kManyShapes + 1);
  Finish("short");
  Finish("first");
  CHECK(Running() == "large@h");
}

TEST_CASE_METHOD(Rig, "A small job is found behind many scopes that are kept off a GPU host") {
  AddHost("plain", {.cpus = 5});
  AddHost("gpu", {.cpus = 6, .gpus = 1});
  Submit({{.name = "first", .cpus = 4}});
  for (int scope = 0; scope < 100; ++scope) {
    Submit({{.name = "wide", .cpus = 4, .priority = 1}}, {.scope = absl::StrCat(scope)});
  }
  Submit({{"small"}}, {.scope = "last"});
  CHECK(Running() == "first@plain small@plain");
}

TEST_CASE_METHOD(Rig, "A host that comes gets its job at once from among many that have none") {
  // Both hosts are of one cohort in the second case.
  const int memory_gib = GENERATE(128, 63);
  AddHost("small", {.memory_gib = 62});
  const RunId run = Submit(Shapes(kManyShapes, {.name = "big", .memory_gib = 512}));
  const RunId last = Submit(Shapes(kManyShapes, {.name = "last", .memory_gib = 62}));
  CHECK_THAT(JobOf(last, "last199").reason(), Has("no host fits"));
  AddHost("large", {.memory_gib = memory_gib});
  CHECK(Running() == "last0@large");

  Wait(absl::Seconds(2));
  CHECK(JobOf(last, "last199").reason() == "waiting for a host with room");
  CHECK_THAT(JobOf(run, "big199").reason(), Has("large"));
  Wait(SchedulerSettings().queue_deadline);
  CHECK(RunOf(run).counts().failed() == kManyShapes);
  CHECK(RunOf(last).counts().failed() == 0);
}

TEST_CASE_METHOD(Rig, "Kinds of host that have gone are forgotten, and may come back") {
  const auto set_label = [this](int number) {
    (*agents.at("h").host.mutable_labels())["number"] = absl::StrCat(number);
    Announce("h");
  };
  AddHost("h");
  Submit({{"first"}, {"second"}});
  for (int number = 0; number < 100; ++number) set_label(number);
  set_label(0);
  Finish("first");
  CHECK(Running() == "second@h");
}

TEST_CASE_METHOD(Rig, "Many jobs that await an agent are all taken up, a slice at a time") {
  const RunId run = Submit(Shapes(300, {.name = "job", .asks_agent = true}));
  AddHost("h");
  CHECK(JobOf(run, "job299").execution_id() == 0);
  Wait(absl::Seconds(1));
  CHECK(JobOf(run, "job299").execution_id() != 0);
}

}  // namespace
}  // namespace buildml::server
