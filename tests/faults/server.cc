#include "tests/faults/server.h"

#include <algorithm>
#include <utility>

#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/storage/db/migrate.h"
#include "server/storage/db/results.h"
#include "server/storage/db/runs.h"

namespace buildml::faults {
namespace {

using server::Database;
using server::LoopContext;

template <typename Value>
Value Checked(absl::StatusOr<Value> value) {
  BUILDML_CHECK(value.ok());
  return *std::move(value);
}

// As SubmitRun does it, on the loop.
absl::StatusOr<server::RunId> SubmitOnce(LoopContext& ctx, const Pipeline& pipeline) {
  const server::Idempotency claim = {.key = pipeline.name()};
  ASSIGN_OR_RETURN(const std::optional<v1::Run> earlier,
                   server::FindSubmission(ctx.database, claim));
  if (earlier) return server::RunId{earlier->id()};
  records::RunRecord record = pipeline.run;
  RETURN_IF_ERROR(server::ReserveRun(ctx.database, {}, claim, *record.mutable_run()));
  *record.mutable_run()->mutable_create_time() = ToProto(ctx.now);
  const server::RunId id{record.run().id()};
  ctx.scheduler.Submit(server::Run(std::move(record), pipeline.jobs), ctx.now);
  return id;
}

}  // namespace

Server::Server(World& world, Referee& referee, const server::SchedulerSettings& settings,
               const std::vector<Pipeline>& pipelines)
    : world_(world),
      referee_(referee),
      settings_(settings),
      pipelines_(pipelines),
      database_(Checked(Database::Open(":memory:", Database::Access::kWrite))),
      approvals_(world, [this](Event event, Done done) {
        Post(std::move(event), true, std::move(done));
      }) {
  BUILDML_CHECK(server::Migrate(*database_, server::Migrations()).ok());
  Start();
}

Server::Process::Process(Server& owner)
    : scheduler(owner.settings_, *owner.database_,
                [&owner] { return absl::StrCat("a", ++owner.last_attempt_); }),
      streams([&owner](const std::string& agent, const auto&, bool attached) {
        owner.referee_.OnAttachment(agent, attached);
      }) {}

void Server::Start() {
  if (process_ != nullptr) return;
  world_.Note("the server starts");
  standby_.OnServerStarted();
  process_ = std::make_unique<Process>(*this);
  BUILDML_CHECK(process_->scheduler.Load(world_.now()).ok());
  frozen_until_ = world_.now();
  referee_.OnServerAwake();
  WakeBy(world_.now());
}

std::shared_ptr<Wire> Server::Accept() {
  if (process_ == nullptr) return nullptr;
  const auto wire = std::make_shared<Wire>(world_);
  if (standby_.enabled()) wire->standby = &standby_;
  wire->at_server.receive = [this, raw = wire.get()](const v1::AttachRequest& message) {
    const std::shared_ptr<Wire> stream = raw->shared_from_this();
    Post(
        [this, stream, message](LoopContext& ctx) {
          return process_->streams.OnMessage(ctx.scheduler, stream, message, ctx.now);
        },
        false,
        [stream](const absl::Status& status) {
          if (!status.ok()) stream->Close(status);
        });
  };
  wire->at_server.ended = [this, raw = wire.get()] {
    Post(
        [this, stream = raw->shared_from_this()](LoopContext& ctx) {
          process_->streams.OnClosed(ctx.scheduler, stream, ctx.now);
          return absl::OkStatus();
        },
        false);
  };
  return process_->wires.emplace_back(wire);
}

void Server::Submit(const Pipeline& pipeline) {
  const auto id = std::make_shared<server::RunId>();
  const Done answer = [this, id, &pipeline](const absl::Status& status) {
    if (status.ok()) referee_.OnAcknowledged(pipeline.name(), *id);
    // The answer can be lost too.
    if (status.ok() && !world_.OneIn(6)) return;
    world_.After(world_.UpTo(absl::Seconds(30)), [this, &pipeline] { Submit(pipeline); });
  };
  Post(
      [id, &pipeline](LoopContext& ctx) -> absl::Status {
        ASSIGN_OR_RETURN(*id, SubmitOnce(ctx, pipeline));
        return absl::OkStatus();
      },
      true,
      [this, answer](const absl::Status& status) {
        if (!status.ok()) return answer(status);
        standby_.barrier().Ask(answer);
      });
}

void Server::Cancel(server::RunId run, const std::vector<int>& jobs) {
  world_.Note("run ", Raw(run), jobs.empty() ? "" : "'s first job", " is cancelled");
  Post(
      [run, jobs](LoopContext& ctx) {
        ctx.scheduler.Cancel(run, jobs, ctx.now);
        return absl::OkStatus();
      },
      true);
}

void Server::SteerGrowth(const Pipeline& pipeline) {
  const bool retries = !world_.OneIn(4);
  const int source = world_.OneIn(3) ? 0 : pipeline.growth->pick();
  world_.Note("submission ", pipeline.name(),
              retries ? " has a matrix computed again" : " has a placeholder cancelled");
  Post(
      [&pipeline, retries, source](LoopContext& ctx) -> absl::Status {
        ASSIGN_OR_RETURN(const std::optional<v1::Run> run,
                         server::FindSubmission(ctx.database, {.key = pipeline.name()}));
        if (!run) return absl::OkStatus();
        const server::RunId id{run->id()};
        if (!retries) {
          ctx.scheduler.Cancel(id, {pipeline.growth->test()}, ctx.now);
          return absl::OkStatus();
        }
        ASSIGN_OR_RETURN(server::Run stored, server::LoadRun(ctx.database, id));
        return ctx.scheduler.Retry(std::move(stored), {source}, {}, ctx.now);
      },
      true);
}

void Server::CheckGrowth(const server::Changes& changes) {
  for (const records::RunRecord& record : changes.runs) {
    if (const std::optional<Growth>& growth = PipelineOf(record.run()).growth) {
      growth->Check(world_, Checked(server::LoadRun(*database_, server::RunId{record.run().id()})));
    }
  }
}

void Server::Retry(server::RunId run) {
  world_.Note("run ", Raw(run), " is retried");
  Post(
      [run](LoopContext& ctx) -> absl::Status {
        ASSIGN_OR_RETURN(server::Run stored, server::LoadRun(ctx.database, run));
        return ctx.scheduler.Retry(std::move(stored), {}, {}, ctx.now);
      },
      true);
}

void Server::Crash(absl::Duration outage) {
  if (process_ == nullptr) return;
  world_.Note("the server crashes");
  const std::unique_ptr<Process> dead = std::move(process_);
  ++epoch_;
  for (const std::shared_ptr<Wire>& wire : dead->wires) {
    wire->at_server.open = false;
    if (wire->at_agent.open) wire->Cut();
  }
  standby_.barrier().Close();
  dead->streams.CloseAll(absl::OkStatus());
  for (const Done& done : dead->callers) {
    if (done) done(absl::UnavailableError("the server has crashed"));
  }
  world_.After(outage, [this] { Start(); });
}

void Server::Freeze(absl::Duration time) {
  if (process_ == nullptr || frozen_until_ > world_.now()) return;
  world_.Note("the server stands still");
  frozen_until_ = world_.now() + time;
  world_.At(frozen_until_, [this, epoch = epoch_, time] {
    // A short pause is not noticed, and counts against a lease.
    if (epoch == epoch_ && time > settings_.agent_lease / 2) referee_.OnServerAwake();
  });
}

void Server::RestoreFromCopy(absl::Duration lag) {
  if (std::exchange(has_copy_, true)) return;
  world_.Note("the database is copied");
  std::string restore = "PRAGMA foreign_keys = OFF;";
  for (const std::string& table :
       Checked(database_->Texts("SELECT name FROM sqlite_schema WHERE type = 'table'"))) {
    absl::StrAppend(&restore, "DELETE FROM ", table, ";");
    if (Checked(database_->Int("SELECT count(*) FROM " + table)) == 0) continue;
    Execute(absl::StrCat("CREATE TABLE copy_of_", table, " AS SELECT * FROM ", table));
    absl::StrAppend(&restore, "INSERT INTO ", table, " SELECT * FROM copy_of_", table, ";");
    absl::StrAppend(&restore, "DROP TABLE copy_of_", table, ";");
  }
  referee_.OnCopied();
  if (standby_.enabled()) standby_.CutOff();
  world_.After(lag, [this, restore] {
    Crash(world_.UpTo(absl::Seconds(20)));
    world_.Note(standby_.enabled() ? "the standby takes over" : "the database is restored");
    Execute(restore + "PRAGMA foreign_keys = ON");
    if (standby_.enabled()) {
      has_copy_ = false;
      referee_.OnTakenOver();
      standby_.OnTakenOver(*database_);
    } else {
      referee_.OnRestored();
    }
    approvals_.OnRestored(*database_);
  });
}

bool Server::HasNoAllocations() {
  bool is_empty = true;
  std::vector<server::PersistentScheduler::Step> look = {{[&is_empty](LoopContext& ctx) {
    for (const v1::Agent& agent : ctx.scheduler.ListAgents("", -1)) {
      is_empty = is_empty && agent.jobs().empty();
    }
    return absl::OkStatus();
  }}};
  Checked(process_->scheduler.Run(
      look, world_.now(), [](LoopContext&, const server::Changes&) { return absl::OkStatus(); }));
  return is_empty;
}

void Server::Post(Event event, bool uses_database, Done done) {
  if (process_ == nullptr) {
    if (done) done(absl::UnavailableError("the server is down"));
    return;
  }
  process_->steps.push_back({std::move(event), uses_database});
  process_->callers.push_back(std::move(done));
  // A slow disk gathers more events into one batch.
  WakeBy(world_.now() + world_.UpTo(world_.OneIn(4) ? absl::Seconds(2) : absl::Milliseconds(10)));
}

void Server::WakeBy(absl::Time time) {
  if (time >= process_->next_batch) return;
  process_->next_batch = time;
  world_.At(time, [this] {
    if (process_ == nullptr || process_->next_batch > world_.now()) return;
    process_->next_batch = absl::InfiniteFuture();
    if (frozen_until_ > world_.now()) return WakeBy(frozen_until_);
    RunBatch();
  });
}

void Server::RunBatch() {
  if (std::exchange(process_->needs_loading, false)) referee_.OnServerAwake();
  const int64_t rows_before = database_->total_changes();
  standby_.barrier().BeginBatch();
  const absl::StatusOr<std::vector<server::Changes>> decided = process_->scheduler.Run(
      process_->steps, world_.now(),
      [this](LoopContext&, const server::Changes&) { return SpoilCommit(); });
  standby_.barrier().EndBatch(database_->total_changes() != rows_before);
  if (decided.ok()) {
    for (const server::Changes& changes : *decided) referee_.OnCommitted(changes, *database_);
    for (const server::Changes& changes : *decided) CheckGrowth(changes);
    for (const server::Changes& changes : *decided) approvals_.OnCommitted(changes, *database_);
    if (outage_after_commit_ && !decided->empty())
      return Crash(*std::exchange(outage_after_commit_, std::nullopt));
    for (const server::Changes& changes : *decided) Act(changes);
    const absl::Time next = process_->scheduler.NextWake();
    world_.Expect(next > world_.now(), "the scheduler asks to be woken at once");
    WakeBy(next);
  } else {
    world_.Note("a commit fails");
    world_.Expect(world_.now() < failing_until_, "a commit failed: ", decided.status().message());
    ++epoch_;
    process_->needs_loading = true;
    process_->streams.CloseAll(decided.status());
    WakeBy(world_.now() + absl::Seconds(1));
  }
  const std::vector<server::PersistentScheduler::Step> steps = std::exchange(process_->steps, {});
  const std::vector<Done> callers = std::exchange(process_->callers, {});
  for (size_t index = 0; index < steps.size(); ++index) {
    if (callers[index]) callers[index](decided.ok() ? steps[index].status : decided.status());
  }
}

// A row that breaks a deferred constraint makes SQLite refuse the COMMIT itself.
absl::Status Server::SpoilCommit() {
  if (world_.now() >= failing_until_) return absl::OkStatus();
  return database_->Execute(
      "INSERT OR IGNORE INTO run_plans (run_id, request_digest, plan) VALUES (-1, '', x'')");
}

void Server::Act(const server::Changes& changes) {
  process_->streams.Deliver(changes.orders);
  for (const server::JobOrder& order : changes.prepare) Prepare(order);
  for (const server::JobOrder& order : changes.release) Release({order});
  for (const std::vector<server::JobOrder>& orders : changes.publish) Release(orders);
}

void Server::Answer(Event event) {
  const absl::Duration most = world_.OneIn(6) ? absl::Seconds(20) : absl::Milliseconds(10);
  world_.After(world_.UpTo(most), [this, epoch = epoch_, event = std::move(event)] {
    if (epoch == epoch_) Post(event, true);
  });
}

void Server::Prepare(const server::JobOrder& order) {
  // The planner knows of all earlier growth, but a retry can come between its reading the run and
  // its answer.
  std::shared_ptr<const server::Run> read;
  if (PipelineOf(Checked(server::ReadRun(*database_, order.job.run)).run()).growth) {
    read = std::make_shared<server::Run>(Checked(server::LoadRun(*database_, order.job.run)));
  }
  Answer([this, order, read](LoopContext& ctx) -> absl::Status {
    const auto run = ctx.scheduler.runs().find(order.job.run);
    if (run == ctx.scheduler.runs().end()) return absl::OkStatus();
    const Pipeline& pipeline = PipelineOf(run->second.run());
    server::Prepared prepared = {.order = order};
    if (pipeline.growth && pipeline.growth->Has(order.job.index)) {
      const bool was_retried = read->run().attempt() != run->second.run().attempt();
      prepared.answer =
          pipeline.growth->Prepare(was_retried ? *read : run->second, order.job.index);
    } else {
      prepared.answer = pipeline.answers.at(order.job.index);
    }
    if (auto* const work = std::get_if<server::Prepared::Work>(&prepared.answer)) {
      ASSIGN_OR_RETURN(
          const std::vector<server::ExecutionId> results,
          server::FindResults(ctx.database, work->plan->key(), work->plan->spec().scope()));
      if (!results.empty()) work->result = results.front();
    }
    approvals_.OnPrepared(ctx.scheduler, prepared);
    ctx.scheduler.OnPrepared(prepared, ctx.now);
    return absl::OkStatus();
  });
}

void Server::Release(const std::vector<server::JobOrder>& orders) {
  const v1::Outcome outcome =
      world_.OneIn(6) ? Failure(v1::FAILURE_KIND_PUBLISH, "") : v1::Outcome();
  const server::RunId run = orders.front().job.run;
  const int64_t revision = Checked(server::ReadRun(*database_, run)).revision();
  standby_.barrier().Then([this, orders, outcome, run, revision, epoch = epoch_] {
    if (epoch != epoch_) return;
    standby_.OnPublishing(run, revision);
    Answer([orders, outcome](LoopContext& ctx) {
      for (const server::JobOrder& order : orders) {
        ctx.scheduler.OnReleased({.order = order, .outcome = outcome}, ctx.now);
      }
      return absl::OkStatus();
    });
  });
}

void Server::Execute(const std::string& sql) { BUILDML_CHECK(database_->RunScript(sql).ok()); }

}  // namespace buildml::faults
