// Large runs and large plans, through the scheduler and the database together.

#include <limits>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/base/digest.h"
#include "server/footprint/packer.h"
#include "server/loop/persistent_scheduler.h"
#include "server/storage/db/database.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/migrate.h"
#include "server/storage/db/runs.h"
#include "server/storage/db/staged_jobs.h"
#include "server/storage/db/state.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

using testing::Has;
using testing::Ok;

struct StoredServer {
  StoredServer() {
    Ok(Migrate(*database, Migrations()));
    Restart();
  }

  void Restart(Bytes budget = GiB(1)) {
    scheduler.reset();
    memory.emplace(RunMemory::Limits{.budget = budget});
    scheduler.emplace(
        SchedulerSettings(), *database, [] { return RandomHex(16); }, &*memory);
    to_prepare.clear();
    Commit();
  }

  // Runs one transaction, and returns how many jobs it stored.
  size_t Commit(const std::function<void(LoopContext&)>& event = [](LoopContext&) {}) {
    std::vector<PersistentScheduler::Step> steps = {{[&event](LoopContext& ctx) {
      event(ctx);
      return absl::OkStatus();
    }}};
    const auto hook = [](LoopContext&, const Changes&) { return absl::OkStatus(); };
    size_t jobs = 0;
    for (const Changes& changes : Ok(scheduler->Run(steps, kNow, hook))) {
      jobs += changes.jobs.size();
      to_prepare.insert(to_prepare.end(), changes.prepare.begin(), changes.prepare.end());
      for (const records::RunRecord& run : changes.runs) seen[run.run().id()] = run.run().state();
      for (const auto& [agent, message] : changes.orders) {
        orders.insert(orders.end(), message.start().begin(), message.start().end());
      }
    }
    return jobs;
  }

  static Run RunOfCells(int cells, const std::string& repository = "r") {
    records::RunRecord record;
    record.mutable_run()->set_repository(repository);
    std::vector<records::JobRecord> jobs(cells);
    for (int index = 0; index < cells; ++index) {
      jobs[index].mutable_job()->set_index(index);
      jobs[index].mutable_job()->set_name(absl::StrCat("a[i=", index, "]"));
      jobs[index].mutable_job()->set_state(v1::JOB_STATE_WAITING);
    }
    return {std::move(record), std::move(jobs)};
  }

  void Stage(Run& run) {
    Commit([&run](LoopContext& ctx) {
      const RunId id = Ok(BeginStaging(ctx.database));
      for (int index = 0; index < run.size(); ++index) {
        const records::JobRecord& job = run.job(index);
        Ok(StageJobs(ctx.database, id, {{index, job.job().name(), job.SerializeAsString()}}));
      }
      run.Edit().mutable_run()->set_id(Raw(id));
      run.NoteJobsStored();
    });
  }

  size_t Submit(Run run, const Packed& plan = {}) {
    return Commit([&](LoopContext& ctx) {
      Ok(ReserveRun(ctx.database, plan, {}, *run.Edit().mutable_run()));
      ctx.scheduler.Submit(std::move(run), ctx.now);
    });
  }

  records::ExecutionPlan PlanOf(JobRef job) const {
    records::ExecutionPlan plan;
    plan.set_job(absl::StrCat("a[i=", job.index, "]"));
    plan.set_run_id(Raw(job.run));
    plan.set_key(Sha256Hex(absl::StrCat(key_prefix, plan.job())));
    plan.add_parts()->set_name("run");
    v1::JobSpec& spec = *plan.mutable_spec();
    spec.set_scope("protected");
    spec.set_script(absl::StrCat(script, job.index));
    (*spec.mutable_env())["CELL"] = plan.job();
    v1::Checkout& checkout = *spec.add_checkouts();
    for (int tag = 0; tag < 20; ++tag) checkout.add_tags()->set_name(Sha256Hex(absl::StrCat(tag)));
    spec.mutable_requirements()->set_arch("x86_64");
    spec.mutable_requirements()->set_millicpus(1000);
    return plan;
  }

  // Without `packs`, the plans are stored whole, as earlier releases did.
  void PrepareAll(bool packs = true) {
    Commit([&](LoopContext& ctx) {
      for (const JobOrder& order : std::exchange(to_prepare, {})) {
        Prepared::Work work = {.plan = std::make_shared<records::ExecutionPlan>(PlanOf(order.job))};
        if (packs) {
          work.packed = std::make_shared<PackedPlan>(packer.PackPlan({}, *work.plan));
          work.plan = work.packed->outlined;
        }
        ctx.scheduler.OnPrepared({order, work}, ctx.now);
      }
    });
  }

  void Attach(int64_t cpus) {
    v1::AttachRequest hello;
    hello.mutable_hello()->set_name("host");
    hello.mutable_hello()->set_instance_id("host");
    hello.mutable_hello()->set_protocol_version(kProtocolVersion);
    hello.mutable_host()->set_arch("x86_64");
    hello.mutable_host()->set_millicpus(cpus * 1000);
    hello.mutable_host()->set_memory_bytes(GiB(1024).count());
    hello.mutable_host()->set_allows_host_jobs(true);
    Commit([&hello](LoopContext& ctx) { Ok(ctx.scheduler.OnAttach(hello, ctx.now)); });
  }

  void CommitUntilQuiet() {
    while (scheduler->NextWake() <= kNow) Commit();
  }

  int64_t Count(const std::string& rows) const {
    return Ok(database->Int("SELECT count(*) FROM " + rows));
  }
  v1::Job StoredJob(int64_t run, int index) const {
    return Ok(ReadJob(*database, {RunId{run}, index})).job();
  }

  static constexpr absl::Time kNow = absl::UnixEpoch();
  const std::unique_ptr<Database> database =
      Ok(Database::Open(":memory:", Database::Access::kWrite));
  Packer packer{MiB(16)};
  std::optional<RunMemory> memory;
  std::optional<PersistentScheduler> scheduler;
  std::string script = "make ";
  std::string key_prefix;
  std::vector<JobOrder> to_prepare;
  std::vector<v1::Assignment> orders;
  std::map<int64_t, v1::RunState> seen;
};

TEST_CASE_METHOD(StoredServer,
                 "orders and stored plans are whole, from a packed row or an old one") {
  Submit(RunOfCells(3));
  PrepareAll(GENERATE(true, false));
  if (GENERATE(true, false)) {
    Restart();
    const StoredState state = Ok(LoadLiveState(*database));
    CHECK(&state.executions.at(0).plan->spec() == &state.executions.at(2).plan->spec());
    CHECK(state.executions.at(0).plan->spec().script().empty());
  }
  Attach(3);
  REQUIRE(orders.size() == 3);
  for (const v1::Assignment& order : orders) {
    const auto plan = PlanOf({RunId{1}, static_cast<int>(order.execution_id()) - 1});
    CHECK(SerializeInOrder(order.spec()) == SerializeInOrder(plan.spec()));
    CHECK(SerializeInOrder(Ok(ReadExecutionPlan(*database, ExecutionId{order.execution_id()}))) ==
          SerializeInOrder(plan));
  }
}

TEST_CASE_METHOD(StoredServer, "a shared part goes with the last row that uses it") {
  records::RunPlan plan;
  (*plan.mutable_files())["ci.yml"] = std::string(5000, 'y');
  const std::string tags(5000, 't');
  for (int64_t run = 1; run <= 2; ++run) {
    key_prefix += "k";
    Submit(RunOfCells(2), packer.Pack({}, "run", "", plan.SerializeAsString()));
    PrepareAll();
    Ok(AddPins(*database, RunId{run}, {{"tags", packer.Pack({}, "pin", "", tags)}}));
    // The first value stays, and the second leaves no part behind.
    Ok(AddPins(*database, RunId{run}, {{"tags", packer.Pack({}, "late", "", tags + "late")}}));
  }
  const auto remove = [this](int64_t run) {
    for (const std::string table : {"execution_plans", "run_plans", "run_pins"}) {
      Ok(database->Execute("DELETE FROM " + table + " WHERE run_id = ?", {run}));
    }
  };
  CHECK(Count("shared_bytes") == 4);
  remove(1);
  CHECK(Ok(ReadRunPlan(*database, RunId{2})).SerializeAsString() == plan.SerializeAsString());
  CHECK(Ok(ReadPins(*database, RunId{2})) == Pins{{"tags", tags}});
  CHECK(Ok(ReadExecutionPlan(*database, ExecutionId{4})).spec().script() == "make 1");
  remove(2);
  CHECK(Count("shared_parts") + Count("shared_bytes") == 0);

  // The packer still has its bases, and they are stored again.
  key_prefix += "k";
  Submit(RunOfCells(1));
  PrepareAll();
  CHECK(Ok(ReadExecutionPlan(*database, ExecutionId{5})).spec().script() == "make 0");
}

TEST_CASE_METHOD(StoredServer,
                 "a damaged plan fails its own job, and is never sent as an outline") {
  Submit(RunOfCells(2));
  PrepareAll();
  Ok(database->Execute("UPDATE execution_plans SET detail = x'ff' WHERE execution_id = 1"));
  Attach(2);
  REQUIRE(orders.size() == 1);
  CHECK(orders[0].spec().script() == "make 1");
  CHECK(StoredJob(1, 0).state() == v1::JOB_STATE_FAILED);
  CHECK_THAT(StoredJob(1, 0).reason(), Has("damaged"));
}

TEST_CASE_METHOD(StoredServer, "no transaction stores many jobs of a large run, and none is lost") {
  constexpr int kCells = 3 * kMostJobsStoredAtOnce;
  Run run = RunOfCells(kCells);
  Stage(run);
  CHECK(absl::IsNotFound(ReadRun(*database, RunId{1}).status()));
  CHECK(Ok(ListRuns(*database, {}, RunId{9}, 9)).empty());
  Submit(RunOfCells(1));
  to_prepare.clear();

  const auto stored_at_once = Submit(std::move(run));
  CHECK(stored_at_once == kMostJobsStoredAtOnce);
  CHECK(to_prepare.size() == kCells);
  CHECK(Count("jobs WHERE run_id = 1") == kCells);
  CHECK(StoredJob(1, kCells - 1).state() == v1::JOB_STATE_WAITING);
  if (GENERATE(true, false)) {
    Restart();
    CHECK(to_prepare.size() == kCells + 1);
  }
  while (scheduler->NextWake() <= kNow) CHECK(Commit() <= kMostJobsStoredAtOnce);
  const Run stored = Ok(LoadRun(*database, RunId{1}));
  CHECK(stored.preparing() == kCells);
}

TEST_CASE_METHOD(StoredServer, "a large run is cancelled in slices, which a restart goes on with") {
  constexpr int kCells = 4 * kMostJobsStoredAtOnce;
  Submit(RunOfCells(kCells));
  std::vector<JobOrder> late(to_prepare.begin() + kCells / 2, to_prepare.end());
  to_prepare.resize(kCells / 2);
  PrepareAll();
  CHECK(Commit([](LoopContext& ctx) { ctx.scheduler.Cancel(RunId{1}, {}, ctx.now); }) <=
        2 * kMostJobsStoredAtOnce);
  CHECK(seen[1] == v1::RUN_STATE_RUNNING);
  if (GENERATE(true, false)) {
    Restart();
  } else {
    to_prepare = late;
  }
  PrepareAll();
  while (scheduler->NextWake() <= kNow) CHECK(Commit() <= kMostJobsStoredAtOnce);
  const v1::Run run = Ok(ReadRun(*database, RunId{1})).run();
  CHECK(run.state() == v1::RUN_STATE_CANCELLED);
  CHECK(run.counts().cancelled() == kCells);
  CHECK(Count("executions") == kCells / 2);
  CHECK(Count("executions WHERE state = 'live'") == 0);
  CHECK(memory->Find(RunId{1}) == nullptr);
}

TEST_CASE_METHOD(StoredServer, "a cancelled run starts nothing while it waits for its slices") {
  for (int run = 0; run < 2; ++run) Submit(RunOfCells(5 * kMostJobsStoredAtOnce));
  Commit([](LoopContext& ctx) {
    for (const int64_t id : {1, 2}) ctx.scheduler.Cancel(RunId{id}, {}, ctx.now);
  });
  Restart();
  REQUIRE_FALSE(to_prepare.empty());
  PrepareAll();
  CommitUntilQuiet();
  CHECK(Count("executions") == 0);
  CHECK(seen[1] == v1::RUN_STATE_CANCELLED);
  CHECK(seen[2] == v1::RUN_STATE_CANCELLED);
}

TEST_CASE_METHOD(StoredServer, "a large run that is superseded hands over its builds, and ends") {
  constexpr int kCells = 3 * kMostJobsStoredAtOnce;
  for (const int cells : {kCells, 10}) {
    Run run = RunOfCells(cells);
    run.Edit().set_cancel_in_progress(true);
    run.Edit().mutable_run()->set_concurrency_group("g");
    Submit(std::move(run));
    PrepareAll();
  }
  CommitUntilQuiet();
  CHECK(seen[1] == v1::RUN_STATE_CANCELLED);
  CHECK(Count("executions") == kCells);
  CHECK(Count("executions WHERE state = 'live'") == 10);
}

TEST_CASE_METHOD(StoredServer, "staged jobs whose run never came are deleted, and no others") {
  Submit(RunOfCells(1));
  for (int abandoned = 0; abandoned < 2; ++abandoned) {
    Run run = RunOfCells(3);
    Stage(run);
  }
  Restart();
  CHECK_FALSE(Ok(DropStagedJobs(*database, RunId{1}, 2)));
  CHECK(Ok(DropStagedJobs(*database, RunId{2}, 2)));
  CHECK_FALSE(Ok(DropStagedJobs(*database, RunId{2}, 2)));
  CHECK(Count("jobs") == 4);
  Ok(DropAllStagedJobs(*database));
  CHECK(Count("jobs") == 1);
  CHECK(Count("runs") == 1);
}

TEST_CASE_METHOD(StoredServer, "large orders go out as agents answer, and small ones pass them") {
  script.assign(OrderPacer::kMostInRound.count(), 'x');
  Submit(RunOfCells(34));
  PrepareAll();
  Attach(100);
  CHECK(orders.size() == 1);
  CommitUntilQuiet();
  CHECK(orders.size() == 32);

  script = key_prefix = "small";
  Submit(RunOfCells(1));
  PrepareAll();
  CHECK(orders.back().spec().script() == "small0");

  v1::AttachRequest answer;
  answer.add_attempts()->set_attempt_id(orders[0].attempt_id());
  answer.mutable_attempts(0)->set_phase(v1::ATTEMPT_PHASE_SETUP);
  Commit([&answer](LoopContext& ctx) { ctx.scheduler.OnAgentMessage("host", answer, ctx.now); });
  CommitUntilQuiet();
  CHECK(orders.size() == 34);
}

TEST_CASE_METHOD(StoredServer,
                 "a start counts less for a job that has ended than for one in line") {
  Submit(RunOfCells(100));
  PrepareAll();
  const Bytes reserved = RunSize::Of(Ok(LoadRun(*database, RunId{1}))).Reserved();
  Commit([](LoopContext& ctx) {
    for (int index = 1; index < 100; ++index) ctx.scheduler.Cancel(RunId{1}, {index}, ctx.now);
  });
  // The start loads 150 KiB, and 100 queued jobs would take over 200.
  Restart(KiB(120));
  CHECK(StoredJob(1, 0).state() == v1::JOB_STATE_QUEUED);
  CHECK(memory->reserved() > reserved - KiB(50));
}

TEST_CASE_METHOD(StoredServer, "a start with too little memory cancels runs of the largest owner") {
  Submit(RunOfCells(100, "large"));
  PrepareAll(false);
  Attach(1);
  Submit(RunOfCells(60, "large"));
  Submit(RunOfCells(80, "other"));
  PrepareAll(false);
  Restart(KiB(420));
  CHECK(Count("runs WHERE state = 2") == 3);

  // The first run started all the executions, and the others wait on 80 of them.
  Restart(KiB(300));
  const v1::Run cancelled = Ok(ReadRun(*database, RunId{1})).run();
  CHECK(cancelled.state() == v1::RUN_STATE_CANCELLED);
  CHECK_THAT(cancelled.reason(), Has("limits.run_memory"));
  CHECK(seen[1] == v1::RUN_STATE_CANCELLED);
  CHECK(Count("executions WHERE state = 'live'") == 80);
  CHECK(StoredJob(2, 59).state() == v1::JOB_STATE_QUEUED);
  CHECK(memory->Find(RunId{1}) == nullptr);
  CHECK(memory->Find(RunId{3}) != nullptr);

  // The attempt that is under way is left for its agent to stop.
  Restart(KiB(1));
  CHECK(Count("executions WHERE state = 'live'") == 1);
  CHECK(Ok(ReadExecution(*database, ExecutionId{orders.at(0).execution_id()})).stopping());
  CHECK(memory->reserved() == Bytes());
}

}  // namespace
}  // namespace buildml::server
