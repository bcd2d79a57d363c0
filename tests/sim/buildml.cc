#include "tests/sim/buildml.h"

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/status.h"
#include "server/scheduler/scheduler.h"

namespace buildml::sim {
namespace {

namespace records = server::records;
using server::ExecutionId;

v1::AttachRequest Hello(const HostModel& model) {
  v1::AttachRequest message;
  message.mutable_hello()->set_name(model.name);
  message.mutable_hello()->set_instance_id(model.name);
  message.mutable_hello()->set_protocol_version(kProtocolVersion);
  v1::Host& host = *message.mutable_host();
  host.set_arch(model.machine.arch);
  host.set_engine("docker");
  host.set_caches_compiles(true);
  host.set_millicpus(model.machine.cpus * 1000);
  host.set_memory_bytes(model.machine.memory.count());
  for (int number = 0; number < model.machine.gpus; ++number) {
    v1::Device& device = *host.add_devices();
    device.set_id(absl::StrCat(number));
    device.set_kind(model.machine.gpu_kind);
  }
  return message;
}

v1::JobSpec SpecOf(const RunModel& run, const JobModel& job) {
  v1::JobSpec spec;
  spec.set_repository(RepositoryOf(run));
  spec.set_scope(kProtectedScope);
  spec.mutable_image()->set_digest(job.image);
  spec.add_checkouts()->set_mirror(RepositoryOf(run));
  if (job.compile_hosts > 0) {
    spec.mutable_compile()->set_hosts(job.compile_hosts);
  } else if (!job.cache.name.empty()) {
    (*spec.mutable_caches())[job.cache.name] = "/cache";
  }
  for (const int need : job.needs) {
    if (run.jobs[need].output == Bytes()) continue;
    v1::File& input = *spec.add_inputs();
    input.set_sha256(run.jobs[need].key);
    input.set_size(run.jobs[need].output.count());
  }
  v1::Requirements& asked = *spec.mutable_requirements();
  asked.set_arch(job.machine.arch);
  asked.set_millicpus(job.machine.cpus * 1000);
  asked.set_memory_bytes(job.machine.memory.count());
  if (job.machine.gpus > 0) {
    asked.mutable_accelerator()->set_kind(job.machine.gpu_kind);
    asked.mutable_accelerator()->set_count(job.machine.gpus);
  }
  return spec;
}

// Runs are numbered from 1.
JobId JobIdOf(server::RunId run, int index) { return {static_cast<int>(Raw(run)) - 1, index}; }

class Buildml : public Contender {
 public:
  Buildml(World& world, const server::SchedulerSettings& settings)
      : world_(world),
        scheduler_(
            settings, [this] { return absl::StrCat(++last_attempt_); }, {}, world.now()) {
    for (const HostModel& host : world.workload().hosts) {
      hosts_.emplace(host.name, hosts_.size());
      BUILDML_CHECK(scheduler_.OnAttach(Hello(host), world.now()).ok());
    }
  }

  void Submit(int run) override {
    const RunModel& model = world_.workload().runs[run];
    records::RunRecord record;
    record.mutable_run()->set_id(run + 1);
    record.mutable_run()->set_repository(RepositoryOf(model));
    record.mutable_run()->set_scope(kProtectedScope);
    record.mutable_run()->set_event(model.nightly ? "schedule" : "push");
    *record.mutable_run()->mutable_create_time() = ToProto(world_.now());
    std::vector<records::JobRecord> jobs(model.jobs.size());
    for (int index = 0; index < std::ssize(jobs); ++index) {
      const JobModel& job = model.jobs[index];
      jobs[index].mutable_job()->set_index(index);
      jobs[index].mutable_job()->set_state(v1::JOB_STATE_WAITING);
      jobs[index].mutable_needs()->Add(job.needs.begin(), job.needs.end());
      *jobs[index].mutable_expected_time() = ToProto(server::ExpectedRunTime(profiles_[job.name]));
    }
    scheduler_.Submit(server::Run(std::move(record), std::move(jobs)), world_.now());
  }

  void OnEnded(const Task& task) override {
    v1::AttachRequest message;
    *message.mutable_inventory() = InventoryOf(world_.hosts()[task.host]);
    v1::AttemptReport& report = *message.add_attempts();
    report.set_attempt_id(task.name);
    report.set_execution_id(executions_.extract(task.name).mapped());
    report.set_phase(v1::ATTEMPT_PHASE_ENDED);
    if (task.was_stopped) report.mutable_outcome()->set_failure(v1::FAILURE_KIND_CANCELLED);
    v1::Usage& usage = *report.mutable_outcome()->mutable_usage();
    *usage.mutable_setup_time() = ToProto(task.visit.setup);
    *usage.mutable_run_time() = ToProto(task.visit.script);
    *usage.mutable_upload_time() = ToProto(task.visit.upload);
    scheduler_.OnAgentMessage(world_.workload().hosts[task.host].name, message, world_.now());
  }

  void Advance() override {
    scheduler_.Advance(world_.now());
    const server::Changes changes = scheduler_.TakeChanges();
    Store(changes);
    for (const auto& [agent, orders] : changes.orders) {
      for (const v1::Assignment& start : orders.start()) {
        executions_[start.attempt_id()] = start.execution_id();
        world_.Start(first_jobs_.at(start.execution_id()), hosts_.at(agent), start.attempt_id(),
                     start.helper());
      }
      for (const std::string& attempt : orders.stop()) world_.Stop(attempt);
    }
    if (changes.prepare.empty()) return;
    for (const server::JobOrder& order : changes.prepare) {
      scheduler_.OnPrepared({order, Evaluate(JobIdOf(order.job.run, order.job.index))},
                            world_.now());
    }
    Advance();
  }

  absl::Time NextWake() const override { return scheduler_.NextWake(); }

 private:
  v1::Inventory InventoryOf(const Host& host) const {
    v1::Inventory inventory;
    for (const auto& [image, pulled] : host.images()) {
      if (pulled <= world_.now()) inventory.add_images()->set_id(image);
    }
    for (const Host::CacheCopy& copy : host.caches()) {
      if (!copy.filled) continue;
      v1::HostCache& cache = *inventory.add_caches();
      cache.set_repository(cache_owners_.at(copy.content.name));
      cache.set_scope(kProtectedScope);
      cache.set_name(copy.content.name);
    }
    inventory.mutable_mirrors()->Add(host.mirrors().begin(), host.mirrors().end());
    inventory.mutable_blobs()->Add(host.blobs().begin(), host.blobs().end());
    return inventory;
  }

  server::Prepared::Work Evaluate(JobId id) {
    const RunModel& run = world_.workload().runs[id.run];
    const JobModel& job = run.jobs[id.index];
    auto plan = std::make_shared<records::ExecutionPlan>();
    *plan->mutable_spec() = SpecOf(run, job);
    plan->set_key(job.key);
    plan->set_job(job.name);
    plan->set_run_id(id.run + 1);
    cache_owners_[job.cache.name] = RepositoryOf(run);
    server::Prepared::Work work = {.plan = plan, .profile = profiles_[job.name]};
    work.terms.set_repeatable(!job.has_secret);
    if (const auto found = results_.find(job.key); found != results_.end()) {
      work.result = found->second;
    }
    return work;
  }

  void Store(const server::Changes& changes) {
    for (const server::ChangedJob& changed : changes.jobs) {
      const v1::Job& job = changed.record.job();
      const JobId id = JobIdOf(changed.run, job.index());
      if (job.state() == v1::JOB_STATE_SUCCEEDED) world_.Succeed(id);
      if (job.execution_id() != 0) first_jobs_.try_emplace(job.execution_id(), id);
    }
    for (const server::ChangedExecution& execution : changes.executions) {
      if (!execution.record.has_outcome()) continue;
      results_[execution.plan->key()] = ExecutionId{execution.record.id()};
      server::Learn(*execution.plan, execution.record, profiles_[execution.plan->job()]);
    }
  }

  World& world_;
  int64_t last_attempt_ = 0;
  server::Scheduler scheduler_;
  // By name, the index of each host.
  absl::flat_hash_map<std::string, int> hosts_;
  // By attempt id.
  absl::flat_hash_map<std::string, int64_t> executions_;
  // By execution id, the job that asked for it.
  absl::flat_hash_map<int64_t, JobId> first_jobs_;
  absl::flat_hash_map<std::string, std::string> cache_owners_;
  absl::flat_hash_map<std::string, records::Profile> profiles_;
  absl::flat_hash_map<std::string, ExecutionId> results_;
};

}  // namespace

Measurements SimulateBuildml(const Workload& workload, const server::SchedulerSettings& settings) {
  World world(workload);
  Buildml buildml(world, settings);
  return world.Play(buildml);
}

}  // namespace buildml::sim
