// Measures the scheduler and the store together, on a large fleet and with no network.

#include <sys/resource.h>

#include <algorithm>
#include <ctime>
#include <deque>
#include <iostream>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/digest.h"
#include "server/footprint/packer.h"
#include "server/loop/persistent_scheduler.h"
#include "server/storage/db/migrate.h"
#include "server/storage/db/results.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

constexpr int kJobsPerRun = 100;
constexpr int kCpusPerHost = 2;
// As many events as gather during one commit at several thousand placements a second.
constexpr int kBatch = 20;
constexpr int kPlacements = 4000;

absl::Duration CpuTime() {
  timespec time = {};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

// Prints the time that `work` takes for each of `count` things.
absl::Status Measure(const char* what, int count, const std::function<absl::Status()>& work) {
  const absl::Duration cpu = CpuTime();
  const absl::Time start = absl::Now();
  RETURN_IF_ERROR(work());
  std::cout << absl::StrFormat("%-28s %12.1f us of CPU %12.1f us in all\n", what,
                               absl::ToDoubleMicroseconds(CpuTime() - cpu) / count,
                               absl::ToDoubleMicroseconds(absl::Now() - start) / count);
  return absl::OkStatus();
}

// A cached container job, of three sizes and ten scopes.
Prepared::Work WorkFor(const v1::Run& run, int index) {
  auto plan = std::make_shared<records::ExecutionPlan>();
  plan->set_job(absl::StrCat("build[cell=", index, "]"));
  plan->set_key(Sha256Hex(absl::StrCat(run.id(), " ", index)));
  plan->set_run_id(run.id());
  for (const char* name : {"script", "image", "source", "arch", "outputs", "environment"}) {
    v1::KeyPart& part = *plan->add_parts();
    part.set_name(name);
    part.set_value(plan->key());
  }
  v1::JobSpec& spec = *plan->mutable_spec();
  spec.set_repository(run.repository());
  spec.set_scope(run.scope());
  spec.set_script("python3 -m build --wheel");
  spec.mutable_image()->set_digest("sha256:image");
  spec.add_checkouts()->set_commit(plan->key().substr(0, 40));
  spec.add_outputs("dist/*.whl");
  (*spec.mutable_env())["CELL"] = plan->job();
  spec.mutable_requirements()->set_arch("x86_64");
  spec.mutable_requirements()->set_millicpus(1000);
  spec.mutable_requirements()->set_memory_bytes(GiB(1 + index % 3).count());
  static auto* const kPacker = new Packer(MiB(32));
  auto packed = std::make_shared<const PackedPlan>(kPacker->PackPlan(run, std::move(*plan)));
  return {.plan = packed->outlined, .packed = packed};
}

class Bench {
 public:
  Bench(Database& database, int agents) : database_(database), agents_(agents) {}

  absl::Status Restart() {
    scheduler_.emplace(SchedulerSettings(), database_, [] { return RandomHex(16); });
    return Commit();
  }
  void Stop() { scheduler_.reset(); }

  absl::Status ConnectAll() {
    std::map<std::string, v1::AttachRequest> greetings;
    for (const auto& [agent, report] : running_) *greetings[agent].add_attempts() = report;
    for (int number = 0; number < agents_; ++number) {
      const std::string name = absl::StrCat("host-", number);
      v1::AttachRequest& greeting = greetings[name];
      greeting.mutable_hello()->set_name(name);
      greeting.mutable_hello()->set_instance_id(name);
      greeting.mutable_hello()->set_protocol_version(kProtocolVersion);
      greeting.mutable_inventory()->add_images()->set_id("sha256:image");
      v1::Host& host = *greeting.mutable_host();
      host.set_arch("x86_64");
      host.set_engine("podman");
      host.set_millicpus(int64_t{kCpusPerHost} * 1000);
      host.set_memory_bytes(GiB(16).count() - int64_t{number} * 4096);
      RETURN_IF_ERROR(
          Tell([&](LoopContext& ctx) { return ctx.scheduler.OnAttach(greeting, ctx.now); }));
    }
    return Commit();
  }

  absl::Status SubmitJobs(int jobs) {
    for (; jobs > 0; jobs -= kJobsPerRun) {
      steps_.push_back({SubmitRun});
      RETURN_IF_ERROR(Commit());
      RETURN_IF_ERROR(Commit());
    }
    return absl::OkStatus();
  }

  // Ends the oldest attempts, so that as many others are placed.
  absl::Status EndAttempts(int count) {
    for (; count > 0; --count) {
      if (running_.empty()) RETURN_IF_ERROR(Commit());
      if (running_.empty()) return absl::InvalidArgumentError("there are too few jobs");
      v1::AttachRequest message;
      *message.add_attempts() = running_.front().second;
      message.mutable_attempts(0)->set_phase(v1::ATTEMPT_PHASE_ENDED);
      RETURN_IF_ERROR(Tell([agent = Pop(), message](LoopContext& ctx) {
        ctx.scheduler.OnAgentMessage(agent, message, ctx.now);
        return absl::OkStatus();
      }));
    }
    return Commit();
  }

 private:
  static absl::Status SubmitRun(LoopContext& ctx) {
    records::RunRecord record;
    v1::Run& run = *record.mutable_run();
    run.set_repository("repo");
    RETURN_IF_ERROR(ReserveRun(ctx.database, {}, {}, run));
    run.set_scope(absl::StrCat("refs/heads/", run.id() % 10));
    *run.mutable_create_time() = ToProto(ctx.now);
    std::vector<records::JobRecord> jobs(kJobsPerRun);
    for (int index = 0; index < kJobsPerRun; ++index) {
      jobs[index].mutable_job()->set_index(index);
      jobs[index].mutable_job()->set_name(absl::StrCat("build[cell=", index, "]"));
      jobs[index].mutable_job()->set_state(v1::JOB_STATE_WAITING);
    }
    ctx.scheduler.Submit(Run(std::move(record), std::move(jobs)), ctx.now);
    return absl::OkStatus();
  }

  std::string Pop() {
    std::string agent = std::move(running_.front().first);
    running_.pop_front();
    return agent;
  }

  absl::Status Tell(std::function<absl::Status(LoopContext&)> event) {
    steps_.push_back({std::move(event), false});
    return steps_.size() < kBatch ? absl::OkStatus() : Commit();
  }

  absl::Status Commit() {
    std::vector<PersistentScheduler::Step> steps = std::exchange(steps_, {});
    ASSIGN_OR_RETURN(const std::vector<Changes> decided,
                     scheduler_->Run(steps, absl::Now(), [](LoopContext&, const Changes&) {
                       return absl::OkStatus();
                     }));
    for (const PersistentScheduler::Step& step : steps) RETURN_IF_ERROR(step.status);
    for (const Changes& changes : decided) Act(changes);
    return absl::OkStatus();
  }

  void Act(const Changes& changes) {
    for (const auto& [agent, orders] : changes.orders) {
      for (const v1::Assignment& assignment : orders.start()) {
        v1::AttemptReport& report = running_.emplace_back(agent, v1::AttemptReport()).second;
        report.set_attempt_id(assignment.attempt_id());
        report.set_phase(v1::ATTEMPT_PHASE_ASSIGNED);
      }
    }
    if (changes.prepare.empty()) return;
    steps_.push_back({[orders = changes.prepare](LoopContext& ctx) {
      for (const JobOrder& order : orders) {
        const v1::Run& run = ctx.scheduler.runs().at(order.job.run).run();
        ctx.scheduler.OnPrepared({order, WorkFor(run, order.job.index)}, ctx.now);
      }
      return absl::OkStatus();
    }});
  }

  Database& database_;
  const int agents_;
  std::optional<PersistentScheduler> scheduler_;
  std::vector<PersistentScheduler::Step> steps_;
  // With each agent's name, oldest first.
  std::deque<std::pair<std::string, v1::AttemptReport>> running_;
};

// Copies the rows of a run that has ended, which is much quicker than running so many jobs. The
// keys rise through the whole range of real ones, so that their indexes are written in order.
absl::Status AddHistory(Database& database, int jobs) {
  const std::string copies = absl::StrCat(
      "WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ",
      jobs / kJobsPerRun - 1, "), shifts AS (SELECT n, n * ", kJobsPerRun,
      " AS shift FROM copies) ");
  const std::string key = absl::StrCat("printf('%012x%052x', (execution_id + shift) * ",
                                       (int64_t{1} << 48) / (jobs + 1), ", 0)");
  const std::vector<std::string> inserts = {
      ("runs SELECT id + n, repository, pipeline, number + n, state, record, ref, name, "
       "source_ref, "
       "event, scope FROM shifts, runs"),
      ("executions SELECT id + shift, state, last_used, log_bytes, record "
       "FROM shifts CROSS JOIN executions"),
      "execution_plans SELECT execution_id + shift, repository, scope, job, " + key +
          ", run_id + n, plan, parts, inputs_digest, outline_id, base_id, detail "
          "FROM shifts CROSS JOIN execution_plans",
      "results (execution_id, key, scope) SELECT execution_id + shift, " + key +
          ", scope FROM shifts CROSS JOIN results",
      ("jobs SELECT run_id + n, position, name, revision, execution_id + shift, record "
       "FROM shifts CROSS JOIN jobs"),
  };
  // These last only as long as the connection, which is not the one that is measured.
  std::string script = "PRAGMA journal_mode = OFF; PRAGMA foreign_keys = OFF; BEGIN;";
  for (const std::string& insert : inserts) {
    absl::StrAppend(&script, copies, "INSERT INTO ", insert, ";");
  }
  return database.RunScript(script + "COMMIT");
}

absl::Status MakeHistory(const Path& file, int jobs) {
  ASSIGN_OR_RETURN(const auto database, Database::Open(file, Database::Access::kWrite));
  RETURN_IF_ERROR(Migrate(*database, Migrations()));
  if (jobs < 2 * kJobsPerRun) return absl::OkStatus();
  Bench bench(*database, 1);
  RETURN_IF_ERROR(bench.Restart());
  RETURN_IF_ERROR(bench.ConnectAll());
  RETURN_IF_ERROR(bench.SubmitJobs(kJobsPerRun));
  RETURN_IF_ERROR(bench.EndAttempts(kJobsPerRun));
  return AddHistory(*database, jobs);
}

absl::Status MeasureReads(Database& database) {
  constexpr int kReads = 200;
  const auto repeat = [](const std::function<absl::Status(int)>& read) {
    return [read]() -> absl::Status {
      for (int number = 0; number < kReads; ++number) RETURN_IF_ERROR(read(number));
      return absl::OkStatus();
    };
  };
  ASSIGN_OR_RETURN(const int64_t runs, database.Int("SELECT max(id) FROM runs"));
  const RunId newest{std::numeric_limits<int64_t>::max()};
  RETURN_IF_ERROR(Measure("listing 20 runs", kReads, repeat([&](int) {
                            return ListRuns(database, {}, newest, 20).status();
                          })));
  RETURN_IF_ERROR(
      Measure("reading a job", kReads, repeat([&](int number) {
                return ReadJob(database, {RunId{1 + runs * number / kReads}, 0}).status();
              })));
  return Measure("looking up a key", kReads, repeat([&](int number) {
                   return FindResults(database, Sha256Hex(absl::StrCat(number)), "").status();
                 }));
}

absl::Status MeasureAll(const Path& file, int agents, int queued, int history) {
  if (std::filesystem::exists(file)) return absl::AlreadyExistsError("the file must be a new one");
  RETURN_IF_ERROR(MakeHistory(file, history));
  if (agents == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto database, Database::Open(file, Database::Access::kWrite));
  Bench bench(*database, agents);
  RETURN_IF_ERROR(bench.Restart());
  RETURN_IF_ERROR(Measure("an agent joining", agents, [&] { return bench.ConnectAll(); }));
  const int slots = agents * kCpusPerHost;
  RETURN_IF_ERROR(
      Measure("submit and place, idle hosts", slots, [&] { return bench.SubmitJobs(slots); }));
  RETURN_IF_ERROR(Measure("submit and queue", queued + kPlacements,
                          [&] { return bench.SubmitJobs(queued + kPlacements); }));
  RETURN_IF_ERROR(Measure("end one, place another", kPlacements,
                          [&] { return bench.EndAttempts(kPlacements); }));
  bench.Stop();
  RETURN_IF_ERROR(Measure("restart", 1, [&] { return bench.Restart(); }));
  RETURN_IF_ERROR(Measure("an agent coming back", agents, [&] { return bench.ConnectAll(); }));
  RETURN_IF_ERROR(MeasureReads(*database));
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << "peak memory " << usage.ru_maxrss / 1024 << " MiB\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace buildml::server

int main(int argc, char** argv) {
  int agents = 0;
  int queued = 0;
  int history = 0;
  if (argc != 5 || !absl::SimpleAtoi(argv[2], &agents) || !absl::SimpleAtoi(argv[3], &queued) ||
      !absl::SimpleAtoi(argv[4], &history) || agents < 0 || queued < 0) {
    std::cerr << "usage: buildml-scale NEW_DATABASE_FILE AGENTS QUEUED_JOBS JOBS_IN_HISTORY\n"
                 "With no agents, it only writes the history.\n";
    return 2;
  }
  const absl::Status status = buildml::server::MeasureAll(argv[1], agents, queued, history);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
