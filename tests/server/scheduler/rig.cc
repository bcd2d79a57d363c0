#include "tests/server/scheduler/rig.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/status.h"
#include "server/scheduler/history.h"

namespace buildml::server {
namespace {

v1::JobSpec SpecOf(const JobDef& def, const v1::Run& run) {
  v1::JobSpec spec;
  spec.set_repository(run.repository());
  spec.set_scope(run.scope());
  spec.set_script(def.name);
  spec.mutable_image()->set_digest(def.image);
  spec.mutable_image()->set_pinned_reference("registry.test/image@" + def.image);
  spec.set_memory_per_job_bytes(GiB(def.memory_per_job_gib).count());
  if (!def.cache.empty()) (*spec.mutable_caches())[def.cache] = "/cache";
  v1::Requirements& asked = *spec.mutable_requirements();
  asked.set_arch("x86_64");
  asked.set_millicpus(def.cpus * 1000);
  asked.set_memory_bytes(GiB(def.memory_gib).count());
  asked.set_disk_bytes(GiB(def.disk_gib).count());
  if (def.gpus > 0) {
    asked.mutable_accelerator()->set_kind("cuda");
    asked.mutable_accelerator()->set_count(def.gpus);
  }
  if (def.hosts > 0) spec.mutable_compile()->set_hosts(def.hosts);
  if (def.edit) def.edit(spec);
  return spec;
}

v1::AttemptReport ReportOf(const FakeAttempt& attempt) {
  v1::AttemptReport report;
  report.set_attempt_id(attempt.assignment.attempt_id());
  report.set_execution_id(attempt.assignment.execution_id());
  *report.mutable_grant() = attempt.assignment.grant();
  report.set_phase(attempt.outcome ? v1::ATTEMPT_PHASE_ENDED : attempt.phase);
  if (attempt.outcome) *report.mutable_outcome() = *attempt.outcome;
  return report;
}

}  // namespace

std::vector<JobDef> Copies(int count, const JobDef& model) {
  std::vector<JobDef> jobs(count, model);
  for (int index = 0; index < count; ++index) absl::StrAppend(&jobs[index].name, index);
  return jobs;
}

Rig::Rig(const SchedulerSettings& settings) : settings_(settings) { Restart(); }

RunId Rig::Submit(const std::vector<JobDef>& jobs, const RunDef& run) {
  const RunId id{static_cast<int64_t>(runs_.size()) + 1};
  StoredRun& stored = runs_[id];
  stored.defs = jobs;
  stored.jobs.resize(jobs.size());
  records::RunRecord record;
  record.set_cancel_in_progress(run.cancel_in_progress);
  record.set_quota_token(run.token);
  record.mutable_run()->set_id(Raw(id));
  record.mutable_run()->set_attempt(1);
  record.mutable_run()->set_repository(run.repository);
  record.mutable_run()->set_scope(run.scope);
  record.mutable_run()->set_event(run.event);
  record.mutable_run()->set_concurrency_group(run.group);
  *record.mutable_run()->mutable_create_time() = ToProto(now_);
  std::vector<records::JobRecord> records;
  for (const JobDef& def : jobs) {
    records::JobRecord& job = records.emplace_back();
    job.mutable_job()->set_index(IndexOf(id, def.name));
    job.mutable_job()->set_name(def.name);
    job.mutable_job()->set_state(v1::JOB_STATE_WAITING);
    job.mutable_job()->set_allow_failure(def.allow_failure);
    job.set_release_group(def.release_group);
    job.set_fail_fast(def.fail_fast);
    job.set_group(def.fail_fast ? -1 : job.job().index());
    *job.mutable_expected_time() = ToProto(ExpectedRunTime(profiles[def.name]));
    for (const std::string& need : def.needs) job.add_needs(IndexOf(id, need));
    for (const std::string& need : def.optional) job.add_optional_needs(IndexOf(id, need));
    job.set_checks_status(def.always);
    job.set_outlives_cancel(def.always && def.release_group.empty());
    job.set_max_parallel(def.max_parallel);
    if (!def.group.empty()) {
      job.mutable_concurrency()->set_group(def.group);
      job.mutable_concurrency()->set_cancel_in_progress(def.cancel_in_progress);
    }
  }
  scheduler_->Submit(Run(std::move(record), std::move(records)), now_);
  AfterEvent();
  return id;
}

void Rig::Cancel(RunId run, const std::string& job) {
  scheduler_->Cancel(run, Select(run, job), now_);
  AfterEvent();
}

absl::Status Rig::Retry(RunId run, const std::string& job, const std::set<int>& expired) {
  const StoredRun& stored = runs_.at(run);
  absl::Status status =
      scheduler_->Retry(Run(stored.record, stored.jobs), Select(run, job), expired, now_);
  AfterEvent();
  return status;
}

void Rig::SetQuota(const OwnerId& owner, const v1::QuotaLimits& limits) {
  scheduler_->SetQuota(owner, quotas_[owner] = limits);
  AfterEvent();
}

void Rig::Teach(const std::string& job, absl::Duration warm, std::optional<absl::Duration> cold) {
  *profiles[job].mutable_warm_time() = ToProto(warm);
  if (cold) *profiles[job].mutable_cold_time() = ToProto(*cold);
}

FakeAgent& Rig::AddHost(const std::string& name, const HostDef& host) {
  FakeAgent& agent = agents[name];
  agent.host.set_arch(host.arch);
  agent.host.set_pool(host.pool);
  agent.host.set_ephemeral(host.ephemeral);
  agent.host.set_caches_compiles(host.caches_compiles);
  agent.host.set_engine("podman");
  agent.host.set_millicpus(host.cpus * 1000);
  agent.host.set_memory_bytes(GiB(host.memory_gib).count());
  agent.host.set_disk_bytes(GiB(host.disk_gib).count());
  for (int number = 0; number < host.gpus; ++number) {
    v1::Device& device = *agent.host.add_devices();
    device.set_id(absl::StrCat("gpu", number));
    device.set_kind("cuda");
    device.set_arch(host.gpu_arch);
    device.set_memory_bytes(GiB(80).count());
  }
  agent.inventory.add_images()->set_id(JobDef().image);
  Attach(name);
  return agent;
}

v1::AttachRequest Rig::HelloOf(const std::string& name) const {
  const FakeAgent& agent = agents.at(name);
  v1::AttachRequest message;
  message.mutable_hello()->set_name(name);
  message.mutable_hello()->set_instance_id(agent.instance);
  message.mutable_hello()->set_protocol_version(kProtocolVersion);
  *message.mutable_host() = agent.host;
  *message.mutable_inventory() = agent.inventory;
  for (const auto& [id, attempt] : agent.attempts) *message.add_attempts() = ReportOf(attempt);
  return message;
}

void Rig::Attach(const std::string& name) {
  Ok(scheduler_->OnAttach(HelloOf(name), now_));
  agents.at(name).connected = true;
  agents.at(name).deaf = false;
  AfterEvent();
}

void Rig::Detach(const std::string& name) {
  agents.at(name).connected = false;
  scheduler_->OnDetach(name, now_);
  AfterEvent();
}

void Rig::Announce(const std::string& name) {
  v1::AttachRequest message;
  *message.mutable_host() = agents.at(name).host;
  *message.mutable_inventory() = agents.at(name).inventory;
  Send(name, message);
}

void Rig::Send(const std::string& name, const v1::AttachRequest& message) {
  if (agents.at(name).connected) scheduler_->OnAgentMessage(name, message, now_);
  AfterEvent();
}

void Rig::GiveCache(const std::string& host, const std::string& cache) {
  v1::HostCache& copy = *agents.at(host).inventory.add_caches();
  copy.set_repository(RunDef().repository);
  copy.set_scope(kProtectedScope);
  copy.set_name(cache);
  Announce(host);
}

void Rig::Finish(const std::string& job, v1::FailureKind failure) {
  const auto [host, attempt] = Locate(job);
  Finish(host, attempt->assignment.attempt_id(), Failure(failure, EnumWord(failure)));
}

void Rig::Finish(const std::string& host, const std::string& attempt_id, v1::Outcome outcome) {
  FakeAttempt& attempt = agents.at(host).attempts.at(attempt_id);
  *outcome.mutable_usage()->mutable_run_time() = ToProto(now_ - attempt.start);
  attempt.outcome = std::move(outcome);
  v1::AttachRequest message;
  *message.add_attempts() = ReportOf(attempt);
  Send(host, message);
}

void Rig::Wait(absl::Duration time) {
  const absl::Time end = now_ + time;
  Settle();
  while (now_ < end) {
    now_ = std::min(end, scheduler_->NextWake());
    Settle();
  }
}

bool Rig::Commit() {
  const Changes changes = scheduler_->TakeChanges();
  Store(changes);
  for (const auto& [name, orders] : changes.orders) Deliver(name, orders);
  unanswered_.insert(unanswered_.end(), changes.prepare.begin(), changes.prepare.end());
  releases.insert(releases.end(), changes.release.begin(), changes.release.end());
  publishing.insert(publishing.end(), changes.publish.begin(), changes.publish.end());
  return !changes.orders.empty();
}

void Rig::Settle() {
  for (int round = 0;; ++round) {
    BUILDML_CHECK(round < 1000);
    scheduler_->Advance(now_);
    if (!Commit() && (slow_evaluation || unanswered_.empty())) break;
    if (slow_evaluation) continue;
    for (const JobOrder& order : std::exchange(unanswered_, {})) {
      scheduler_->OnPrepared({order, Evaluate(order.job)}, now_);
    }
  }
  BUILDML_CHECK(scheduler_->NextWake() > now_);
}

void Rig::FinishRelease(v1::FailureKind failure) {
  const JobOrder order = releases.at(0);
  releases.erase(releases.begin());
  scheduler_->OnReleased({.order = order, .outcome = Failure(failure, "")}, now_);
  AfterEvent();
}

void Rig::FinishPublishing(v1::FailureKind failure) {
  const std::vector<JobOrder> orders = publishing.at(0);
  publishing.erase(publishing.begin());
  for (const JobOrder& order : orders) {
    Released released = {.order = order, .outcome = Failure(failure, "")};
    released.publications.emplace_back().set_file_name("a.whl");
    scheduler_->OnReleased(released, now_);
  }
  AfterEvent();
}

void Rig::Restart() {
  if (scheduler_ != nullptr) Settle();
  StoredState state;
  state.quotas = quotas_;
  for (const auto& [name, record] : agent_records_) state.agents.push_back(record);
  for (const auto& [id, execution] : executions_) {
    state.last_execution = id;
    if (!execution.record.has_outcome()) state.executions.push_back(execution);
  }
  for (const auto& [id, run] : runs_) {
    if (!HasEnded(run.record.run().state())) state.runs.emplace_back(run.record, run.jobs);
  }
  for (auto& [name, agent] : agents) agent.connected = false;
  unanswered_.clear();
  releases.clear();
  publishing.clear();
  scheduler_ = std::make_unique<Scheduler>(
      settings_,
      [this] { return absl::StrCat("attempt", absl::Dec(++last_attempt_, absl::kZeroPad6)); },
      std::move(state), now_);
  AfterEvent();
}

void Rig::AttachAll() {
  for (const auto& [name, agent] : agents) {
    if (!agent.connected) Attach(name);
  }
}

std::string Rig::Running() const {
  std::vector<std::string> running;
  for (const auto& [name, agent] : agents) {
    for (const auto& [id, attempt] : agent.attempts) {
      if (!attempt.outcome) running.push_back(absl::StrCat(attempt.job(), "@", name));
    }
  }
  std::sort(running.begin(), running.end());
  return absl::StrJoin(running, " ");
}

std::string Rig::States(RunId run) const {
  std::vector<std::string> states;
  for (const records::JobRecord& job : runs_.at(run).jobs) {
    states.push_back(EnumWord(job.job().state()));
  }
  return absl::StrJoin(states, " ");
}

const v1::Job& Rig::JobOf(RunId run, const std::string& job) const {
  return runs_.at(run).jobs.at(IndexOf(run, job)).job();
}

const records::ExecutionRecord& Rig::ExecutionOf(RunId run, const std::string& job) const {
  return executions_.at(ExecutionId{JobOf(run, job).execution_id()}).record;
}

v1::QueueExplanation Rig::Explain(RunId run, const std::string& job) {
  return scheduler_->ExplainQueue({run, IndexOf(run, job)}, now_).value();
}

v1::Agent Rig::Describe(const std::string& host) const {
  return scheduler_->fleet().agents().at(host).Describe();
}

void Rig::AfterEvent() {
  if (!batching) Settle();
}

int Rig::IndexOf(RunId run, const std::string& job) const {
  const std::vector<JobDef>& defs = runs_.at(run).defs;
  const auto found =
      std::find_if(defs.begin(), defs.end(), [&job](const JobDef& def) { return def.name == job; });
  BUILDML_CHECK(found != defs.end());
  return static_cast<int>(found - defs.begin());
}

std::vector<int> Rig::Select(RunId run, const std::string& job) const {
  if (job.empty()) return {};
  return {IndexOf(run, job)};
}

std::pair<std::string, const FakeAttempt*> Rig::Locate(const std::string& job) const {
  std::map<std::string, std::pair<std::string, const FakeAttempt*>> by_id;
  for (const auto& [name, agent] : agents) {
    for (const auto& [id, attempt] : agent.attempts) {
      const bool matches = job == attempt.job() || job == absl::StrCat(attempt.job(), "@", name);
      if (matches && !attempt.outcome) by_id[id] = {name, &attempt};
    }
  }
  if (by_id.empty()) FAIL(job << " is not running; these are: " << Running());
  return by_id.begin()->second;
}

Prepared::Answer Rig::Evaluate(JobRef job) {
  const StoredRun& run = runs_.at(job.run);
  const JobDef& def = run.defs[job.index];
  if (def.answer) return *def.answer;
  if (def.changing_answer) return *def.changing_answer;
  if (!def.release_group.empty()) {
    Prepared::ReleaseOnly only;
    only.release.mutable_publish()->set_index(def.release_group);
    if (def.approval) only.approval = *def.approval;
    return only;
  }
  auto plan = std::make_shared<records::ExecutionPlan>();
  *plan->mutable_spec() = SpecOf(def, run.record.run());
  const HostRequirements need = HostRequirements::Of(plan->spec());
  if (def.asks_agent && !scheduler_->fleet().WhyNoHost(need).empty()) {
    return Prepared::AwaitsAgent{need};
  }
  plan->set_key(def.key);
  plan->set_job(def.name);
  plan->set_run_id(Raw(job.run));
  plan->mutable_retry()->set_script(def.script_retries);
  plan->mutable_retry()->set_out_of_memory(def.memory_retries);
  plan->mutable_retry()->set_agent_lost(2);
  plan->mutable_retry()->set_host_fault(2);
  Prepared::Work work = {.plan = plan, .profile = profiles[def.name], .priority = def.priority};
  work.terms.set_repeatable(def.repeatable);
  if (def.has_release) work.release.emplace();
  if (def.approval) work.approval = *def.approval;
  for (const std::string& scope : {std::string(kProtectedScope), plan->spec().scope()}) {
    const auto found = results_.find({scope, def.key});
    if (found != results_.end()) work.result = found->second;
  }
  return work;
}

void Rig::Store(const Changes& changes) {
  for (const records::RunRecord& run : changes.runs) runs_.at(RunId{run.run().id()}).record = run;
  for (const ChangedJob& job : changes.jobs) {
    runs_.at(job.run).jobs.at(job.record.job().index()) = job.record;
  }
  for (const records::AgentRecord& agent : changes.agents) agent_records_[agent.name()] = agent;
  for (const std::string& name : changes.removed_agents) agent_records_.erase(name);
  for (const ChangedExecution& execution : changes.executions) {
    const ExecutionId id{execution.record.id()};
    BUILDML_CHECK(execution.is_new != executions_.contains(id));
    // An execution has one result, and nothing changes it.
    BUILDML_CHECK(!executions_[id].record.has_outcome());
    executions_[id] = execution;
    if (!execution.record.has_outcome()) continue;
    Learn(*execution.plan, execution.record, profiles[execution.plan->job()]);
    if (Succeeded(execution.record.outcome()) && !execution.plan->key().empty()) {
      results_[{execution.plan->spec().scope(), execution.plan->key()}] = id;
    }
  }
}

void Rig::Deliver(const std::string& name, const v1::AttachResponse& orders) {
  if (!agents.contains(name)) return deliver_to_others(name, orders);
  FakeAgent& agent = agents.at(name);
  BUILDML_CHECK(agent.connected);
  if (agent.deaf) return;
  v1::AttachRequest reply;
  for (const v1::Assignment& start : orders.start()) {
    const auto entry = agent.attempts.try_emplace(start.attempt_id(), FakeAttempt{start, now_});
    *reply.add_attempts() = ReportOf(entry.first->second);
  }
  for (const std::string& id : orders.stop()) {
    if (agent.attempts.contains(id)) agent.attempts.at(id).told_to_stop = true;
  }
  for (const auto& [id, reason] : orders.stop_reasons()) {
    if (agent.attempts.contains(id)) agent.attempts.at(id).stop_reason = reason;
  }
  for (const std::string& id : orders.forget()) agent.attempts.erase(id);
  if (orders.has_welcome()) agent.welcome = orders.welcome();
  if (orders.probe()) ++agent.probes;
  scheduler_->OnAgentMessage(name, reply, now_);
}

}  // namespace buildml::server
