#include "tests/bench/year/site.h"

#include "absl/strings/str_cat.h"
#include "common/api/data_folder.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "server/storage/db/migrate.h"

namespace buildml::server {
namespace {

constexpr int kAgents = 8;
constexpr char kLog[] = "compiled 1 of 1\n";

v1::AttachRequest Greeting(int number) {
  v1::AttachRequest greeting;
  greeting.mutable_hello()->set_name(absl::StrCat("host-", number));
  greeting.mutable_hello()->set_instance_id(greeting.hello().name());
  greeting.mutable_hello()->set_protocol_version(kProtocolVersion);
  greeting.mutable_inventory()->add_images()->set_id("sha256:image");
  v1::Host& host = *greeting.mutable_host();
  host.set_arch("x86_64");
  host.set_engine("podman");
  host.set_millicpus(64000);
  host.set_memory_bytes(GiB(256).count());
  return greeting;
}

v1::File OutputOf(const std::string& content) {
  v1::File file;
  file.set_path("dist/kernels-1.0-cp312-cp312-manylinux_2_28_x86_64.whl");
  file.set_sha256(Sha256Hex(content));
  file.set_size(std::ssize(content));
  return file;
}

records::ExecutionPlan PlanOf(const SketchedRun& sketch, const v1::Run& run,
                              const SketchedJob& job) {
  records::ExecutionPlan plan;
  plan.set_pipeline(run.pipeline());
  plan.set_job(job.name);
  plan.set_run_id(run.id());
  if (job.cached) plan.set_key(Sha256Hex("key of " + job.makes));
  for (const char* name : {"script", "image", "source", "arch", "outputs", "environment"}) {
    v1::KeyPart& part = *plan.add_parts();
    part.set_name(name);
    part.set_value(Sha256Hex(name + job.makes));
  }
  v1::JobSpec& spec = *plan.mutable_spec();
  spec.set_repository(run.repository());
  spec.set_scope(run.scope());
  spec.set_script("python3 -m build --wheel && auditwheel repair -w dist build/*.whl");
  spec.mutable_image()->set_digest("sha256:image");
  spec.mutable_image()->set_pinned_reference("registry.example/builder@sha256:image");
  spec.add_checkouts()->set_commit(run.commit());
  spec.add_outputs("dist/*.whl");
  for (const int need : job.needs) *spec.add_inputs() = OutputOf(sketch.jobs[need].makes);
  (*spec.mutable_env())["MAKES"] = job.makes;
  spec.mutable_requirements()->set_arch("x86_64");
  spec.mutable_requirements()->set_millicpus(1000);
  spec.mutable_requirements()->set_memory_bytes(GiB(1).count());
  return plan;
}

Released PublicationsOf(const SketchedRun& sketch, const JobOrder& order) {
  Released released = {.order = order};
  for (const int need : sketch.jobs[order.job.index].needs) {
    v1::Publication& publication = released.publications.emplace_back();
    publication.set_file_name(sketch.jobs[need].name + ".whl");
    publication.set_sha256(Sha256Hex(sketch.jobs[need].makes));
    publication.set_destination("repository:pypi");
  }
  return released;
}

absl::Status WriteUnder(const Path& path, const std::string& content) {
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  return WriteFile(path, content);
}

}  // namespace

SimulatedSite::SimulatedSite(const Path& data_dir, const RetentionSettings& settings, bool syncs)
    : data_dir_(data_dir),
      settings_(settings),
      syncs_(syncs),
      blobs_(data_dir / "blobs"),
      logs_(data_dir / "logs") {}

absl::Status SimulatedSite::Restart() {
  history_.reset();
  files_.reset();
  scheduler_.reset();
  readers_.reset();
  database_.reset();
  RETURN_IF_ERROR(blobs_.Init());
  ASSIGN_OR_RETURN(database_, OpenMigrated(data_dir_));
  if (!syncs_) RETURN_IF_ERROR(database_->RunScript("PRAGMA synchronous = OFF"));
  readers_.emplace(data_dir_ / kDatabaseFile);
  scheduler_.emplace(SchedulerSettings(), *database_, [] { return RandomHex(16); });
  const WriteDatabase timed = [this](const std::function<absl::Status(Database&)>& work) {
    const absl::Time start = SteadyNow();
    absl::Status status = Write(work);
    retention_times_.push_back(SteadyNow() - start);
    return status;
  };
  files_.emplace(settings_, *readers_, blobs_, logs_, barrier_, timed);
  history_.emplace(*readers_, timed);
  return Settle({}, [](LoopContext& ctx) -> absl::Status {
    for (int number = 0; number < kAgents; ++number) {
      RETURN_IF_ERROR(ctx.scheduler.OnAttach(Greeting(number), ctx.now));
    }
    return absl::OkStatus();
  });
}

absl::Status SimulatedSite::Write(const std::function<absl::Status(Database&)>& work) {
  return Settle({}, [&work](LoopContext& ctx) { return work(ctx.database); });
}

absl::StatusOr<RunId> SimulatedSite::Build(const SketchedRun& sketch) {
  RunId id{};
  PackedPins pins;
  RETURN_IF_ERROR(Settle(sketch, [&](LoopContext& ctx) -> absl::Status {
    records::RunRecord record;
    v1::Run& run = *record.mutable_run();
    run.set_repository("kernels");
    run.set_pipeline(".buildml/ci.yml");
    run.set_name("ci");
    run.set_attempt(1);
    run.set_ref(sketch.ref);
    run.set_scope(sketch.scope);
    run.set_commit(sketch.commit);
    run.set_event(sketch.event);
    *run.mutable_create_time() = ToProto(ctx.now);
    const Packed plan = packer_.Pack(run, "run", "", SerializeInOrder(sketch.plan));
    RETURN_IF_ERROR(ReserveRun(ctx.database, plan, {}, run));
    for (const auto& [name, value] : sketch.pins)
      pins[name] = packer_.Pack(run, "pin", name, value);
    id = RunId{run.id()};
    std::vector<records::JobRecord> jobs;
    for (const SketchedJob& sketched : sketch.jobs) {
      records::JobRecord& job = jobs.emplace_back();
      job.mutable_job()->set_index(static_cast<int>(jobs.size()) - 1);
      job.mutable_job()->set_name(sketched.name);
      job.mutable_job()->set_state(v1::JOB_STATE_WAITING);
      job.mutable_needs()->Add(sketched.needs.begin(), sketched.needs.end());
      if (sketched.publishes) job.set_release_group("pypi");
    }
    ctx.scheduler.Submit(Run(std::move(record), std::move(jobs)), ctx.now);
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(Write([&](Database& database) { return AddPins(database, id, pins); }));
  return id;
}

absl::Status SimulatedSite::Retry(RunId id, const SketchedRun& sketch, int job) {
  return Settle(sketch, [&](LoopContext& ctx) -> absl::Status {
    ASSIGN_OR_RETURN(Run stored, LoadRun(ctx.database, id));
    ASSIGN_OR_RETURN(const std::set<int> expired, ExpiredJobs(ctx.database, id));
    return ctx.scheduler.Retry(std::move(stored), {job}, expired, ctx.now);
  });
}

absl::StatusOr<DeletedHistory> SimulatedSite::Prune(const std::function<bool()>& pause) {
  RETURN_IF_ERROR(files_->Prune(now, [] { return Bytes(); }).status());
  const HistoryAges ages = {settings_.history.value_or(kDefaultHistory),
                            settings_.audit.value_or(kDefaultAudit)};
  return history_->Prune(ages, now, pause);
}

absl::Status SimulatedSite::Settle(const SketchedRun& sketch, Event first) {
  for (std::vector<PersistentScheduler::Step> steps = {{std::move(first)}}; !steps.empty();) {
    ASSIGN_OR_RETURN(
        const std::vector<Changes> decided,
        scheduler_->Run(steps, now, [](LoopContext&, const Changes&) { return absl::OkStatus(); }));
    for (const PersistentScheduler::Step& step : steps) RETURN_IF_ERROR(step.status);
    steps.clear();
    for (const Changes& changes : decided) {
      for (const auto& [agent, orders] : changes.orders) {
        for (const v1::Assignment& assignment : orders.start()) {
          ASSIGN_OR_RETURN(Event finish, Finish(agent, assignment));
          steps.push_back({std::move(finish), false});
        }
      }
      if (changes.prepare.empty() && changes.publish.empty()) continue;
      steps.push_back({[this, &sketch, prepare = changes.prepare,
                        publish = changes.publish](LoopContext& ctx) -> absl::Status {
        for (const JobOrder& order : prepare) RETURN_IF_ERROR(Prepare(sketch, order, ctx));
        for (const std::vector<JobOrder>& group : publish) {
          for (const JobOrder& order : group) {
            ctx.scheduler.OnReleased(PublicationsOf(sketch, order), ctx.now);
          }
        }
        return absl::OkStatus();
      }});
    }
  }
  return absl::OkStatus();
}

absl::Status SimulatedSite::Prepare(const SketchedRun& sketch, const JobOrder& order,
                                    LoopContext& ctx) {
  const SketchedJob& job = sketch.jobs[order.job.index];
  if (job.publishes) {
    Prepared::ReleaseOnly only;
    only.release.mutable_publish()->set_repository("pypi");
    ctx.scheduler.OnPrepared({order, only}, ctx.now);
    return absl::OkStatus();
  }
  const v1::Run& run = ctx.scheduler.runs().at(order.job.run).run();
  const auto packed =
      std::make_shared<const PackedPlan>(packer_.PackPlan(run, PlanOf(sketch, run, job)));
  Prepared::Work work = {.plan = packed->outlined, .packed = packed};
  if (job.limits_growth) work.growth_limit.emplace().set_share(0.1);
  if (job.cached) {
    ASSIGN_OR_RETURN(const std::vector<ExecutionId> results,
                     FindResults(ctx.database, work.plan->key(), run.scope()));
    if (!results.empty()) work.result = results.front();
  }
  ctx.scheduler.OnPrepared({order, std::move(work)}, ctx.now);
  return absl::OkStatus();
}

absl::StatusOr<SimulatedSite::Event> SimulatedSite::Finish(const std::string& agent,
                                                           const v1::Assignment& assignment) {
  const std::string& content = assignment.spec().env().at("MAKES");
  v1::AttachRequest message;
  v1::AttemptReport& report = *message.add_attempts();
  report.set_attempt_id(assignment.attempt_id());
  report.set_phase(v1::ATTEMPT_PHASE_ENDED);
  const v1::File& output = *report.mutable_outcome()->add_outputs() = OutputOf(content);
  report.mutable_outcome()->set_log_bytes(sizeof(kLog) - 1);
  RETURN_IF_ERROR(WriteUnder(data_dir_ / "blobs" / BlobPath(output.sha256()), content));
  RETURN_IF_ERROR(WriteUnder(logs_.PathOf(assignment.attempt_id()), kLog));
  return Event([agent, message](LoopContext& ctx) {
    ctx.scheduler.OnAgentMessage(agent, message, ctx.now);
    return absl::OkStatus();
  });
}

}  // namespace buildml::server
