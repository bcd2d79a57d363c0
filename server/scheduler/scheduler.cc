#include "server/scheduler/scheduler.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "server/scheduler/explain.h"
#include "server/scheduler/pod_names.h"
#include "server/scheduler/pools.h"
#include "server/scheduler/preemption_rules.h"

namespace buildml::server {
namespace {

// The oldest protocol version that an agent may speak. There is no upper limit, since a newer agent
// falls back to the server's version.
constexpr int kOldestProtocolVersion = 1;

}  // namespace

Scheduler::Scheduler(const SchedulerSettings& settings, Executions::IdMaker new_attempt_id,
                     StoredState stored, absl::Time now)
    : settings_(settings),
      fleet_(settings_),
      executions_(settings_, fleet_, std::move(new_attempt_id),
                  [this](ExecutionId id) { runs_.OnExecutionChanged(id); }),
      runs_(settings_, fleet_, executions_) {
  for (const records::AgentRecord& agent : stored.agents) fleet_.Restore(agent, now);
  for (const auto& [owner, limits] : stored.quotas) executions_.SetQuota(owner, limits);
  executions_.ContinueAfter(stored.last_execution);
  for (ChangedExecution& execution : stored.executions) {
    pods_.Restore(execution.record, now);
    executions_.Restore(std::move(execution.plan), std::move(execution.record), now);
  }
  for (Run& run : stored.runs) runs_.Restore(std::move(run));
  runs_.Settle(now);
}

void Scheduler::Submit(Run run, absl::Time now) {
  runs_.Submit(std::move(run), now);
  runs_.Settle(now);
}

void Scheduler::OnPrepared(const Prepared& prepared, absl::Time now) {
  runs_.OnPrepared(prepared, now);
  runs_.Settle(now);
}

void Scheduler::OnReleased(const Released& released, absl::Time now) {
  runs_.OnReleased(released, now);
  runs_.Settle(now);
}

void Scheduler::Cancel(RunId id, const std::vector<int>& jobs, absl::Time now,
                       const std::string& reason) {
  runs_.Cancel(id, jobs, reason, now);
  runs_.Settle(now);
}

absl::Status Scheduler::Retry(Run stored, std::vector<int> jobs, const std::set<int>& expired,
                              absl::Time now) {
  absl::Status status = runs_.Retry(std::move(stored), std::move(jobs), expired, now);
  runs_.Settle(now);
  return status;
}

absl::StatusOr<std::vector<int>> Scheduler::Decide(RunId id, const std::vector<int>& jobs,
                                                   const Decision& decision, absl::Time now) {
  absl::StatusOr<std::vector<int>> decided = runs_.Decide(id, jobs, decision, now);
  runs_.Settle(now);
  return decided;
}

absl::Status Scheduler::CheckGreeting(const v1::AttachRequest& message,
                                      const std::set<std::string>& reported) {
  const v1::Hello& hello = message.hello();
  if (!IsPlainName(hello.name()) || hello.instance_id().empty()) {
    return absl::InvalidArgumentError(
        "an agent needs an instance id, and a name of 1 to 63 letters, digits, \".\", \"_\" or "
        "\"-\"");
  }
  if (hello.protocol_version() < kOldestProtocolVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the agent speaks protocol version ", hello.protocol_version(), " and the server versions ",
        kOldestProtocolVersion, " to ", kProtocolVersion, "; upgrade the agent"));
  }
  const Agent* const known = fleet_.Find(hello.name());
  // A controller's token must not get the orders of a host, which have secrets.
  if (known != nullptr && known->host().has_cluster() != message.host().has_cluster()) {
    return absl::FailedPreconditionError(absl::StrCat(
        hello.name(), " has joined as ", known->host().has_cluster() ? "a cluster" : "a host",
        "; give this agent another name, or run `buildctl-ml agents remove ", hello.name(), "`"));
  }
  if (known == nullptr || !known->online) return absl::OkStatus();
  if (known->record.instance_id() != hello.instance_id()) {
    return absl::AlreadyExistsError(absl::StrCat("another agent named ", hello.name(),
                                                 " is connected; give this one its own --name"));
  }
  // Refuses an agent that has the connected one's identity but lacks one of its attempts, as its
  // state folder may be a copy. If it is the same agent after all, the old stream will soon be
  // found dead, and a later try succeeds.
  for (const auto& [id, allocation] : known->allocations) {
    if (reported.contains(id)) continue;
    return absl::AlreadyExistsError(absl::StrCat(
        "an agent named ", hello.name(),
        " with this identity is connected, and has a job that this one has not; if "
        "the state folder was copied, give this agent an empty one and its own --name"));
  }
  return absl::OkStatus();
}

absl::Status Scheduler::OnAttach(const v1::AttachRequest& message, absl::Time now) {
  if (IsPodStream(message.hello().name()) && !message.has_host()) {
    RETURN_IF_ERROR(pods_.OnAttach(message, now));
    runs_.Settle(now);
    return absl::OkStatus();
  }
  std::set<std::string> reported;
  for (const v1::AttemptReport& report : message.attempts()) reported.insert(report.attempt_id());
  RETURN_IF_ERROR(CheckGreeting(message, reported));
  const v1::Hello& hello = message.hello();
  const Agent* const known = fleet_.Find(hello.name());
  const bool replaces_another =
      known != nullptr && (known->record.instance_id() != hello.instance_id() ||
                           PoolOf(known->host()) != PoolOf(message.host()));
  Agent& agent = fleet_.Connect(hello, now);
  if (replaces_another) {
    executions_.LoseAttempts(
        agent, absl::StrCat("agent ", agent.name(), " came back without the attempt"), now);
    executions_.Disown(agent.name());
  }
  v1::Welcome& welcome = *fleet_.OrdersFor(agent).mutable_welcome();
  welcome.set_protocol_version(kProtocolVersion);
  welcome.set_program_version(ProgramVersion());
  welcome.set_knows_clusters(true);
  OnAgentMessage(agent.name(), message, now);
  if (agent.host().has_cluster()) pods_.OnControllerAttached(agent, message, reported);
  executions_.OnUnreported(agent, reported, now);
  fleet_.SetEphemeralUsed(
      agent, agent.host().ephemeral() && !(reported.empty() && agent.allocations.empty()));
  runs_.Settle(now);
  return absl::OkStatus();
}

void Scheduler::OnAgentMessage(const std::string& agent, const v1::AttachRequest& message,
                               absl::Time now) {
  if (IsPodStream(agent)) {
    pods_.OnMessage(agent, message, now);
    return runs_.Settle(now);
  }
  Agent& sender = *fleet_.Find(agent);
  if (message.has_host()) fleet_.SetHost(sender, message.host());
  if (message.has_inventory()) fleet_.SetInventory(sender, message.inventory());
  if (message.has_probe_result()) fleet_.NoteProbe(sender, message.probe_result(), now);
  for (const v1::AttemptReport& report : message.attempts()) {
    if (sender.host().has_cluster()) {
      pods_.OnControllerReport(sender, report, now);
    } else {
      executions_.OnReport(sender, report, now);
    }
  }
  executions_.HandBack(sender, now);
  runs_.Settle(now);
}

void Scheduler::OnDetach(const std::string& agent, absl::Time now) {
  if (IsPodStream(agent)) {
    pods_.OnDetach(agent, now);
    return runs_.Settle(now);
  }
  Agent& gone = *fleet_.Find(agent);
  fleet_.Disconnect(gone, now);
  executions_.HandBack(gone, now);
  runs_.Settle(now);
  if (!gone.ephemeral_used || !gone.allocations.empty() || !gone.helpers.empty()) return;
  executions_.Disown(agent);
  fleet_.Remove(gone);
  runs_.Settle(now);
}

absl::Status Scheduler::Tell(const std::string& agent, const v1::AttachResponse& message) {
  const Agent* const found = fleet_.Find(agent);
  if (found != nullptr && found->host().has_cluster()) {
    if (!message.shells().empty()) return pods_.Tell(message.shells(0).attempt_id(), message);
    if (!message.end_hold().empty()) return pods_.Tell(message.end_hold(0), message);
  }
  if (found == nullptr || !found->online) {
    return absl::UnavailableError("agent " + agent + " is not connected");
  }
  for (const v1::ShellOrder& shell : message.shells()) executions_.OnShell(shell.attempt_id());
  fleet_.OrdersFor(*found).MergeFrom(message);
  return absl::OkStatus();
}

absl::StatusOr<Agent*> Scheduler::FindAgent(const std::string& name) {
  if (Agent* const agent = fleet_.Find(name)) return agent;
  std::vector<std::string> names;
  for (const auto& [known, agent] : fleet_.agents()) names.push_back(known);
  return absl::NotFoundError(
      absl::StrCat("there is no agent named \"", name, "\"", DidYouMean(name, names)));
}

absl::StatusOr<v1::Agent> Scheduler::DrainAgent(const std::string& name,
                                                const std::string& reason) {
  ASSIGN_OR_RETURN(Agent* const agent, FindAgent(name));
  fleet_.Drain(*agent, reason);
  return agent->Describe();
}

absl::StatusOr<v1::Agent> Scheduler::ResumeAgent(const std::string& name) {
  ASSIGN_OR_RETURN(Agent* const agent, FindAgent(name));
  fleet_.Resume(*agent);
  return agent->Describe();
}

absl::Status Scheduler::RemoveAgent(const std::string& name, absl::Time now) {
  ASSIGN_OR_RETURN(Agent* const agent, FindAgent(name));
  if (agent->online) {
    return absl::FailedPreconditionError(
        absl::StrCat("agent ", name, " is connected; drain it and stop it first"));
  }
  executions_.LoseAttempts(*agent, absl::StrCat("agent ", name, " was removed"), now);
  executions_.Disown(name);
  fleet_.Remove(*agent);
  runs_.Settle(now);
  return absl::OkStatus();
}

void Scheduler::Advance(absl::Time now) {
  pods_.Tick(now);
  for (Agent* const agent : fleet_.Tick(now)) {
    executions_.OnLeaseEnded(*agent,
                             absl::StrCat("agent ", agent->name(), " was away for more than ",
                                          HumanDuration(settings_.agent_lease)),
                             now);
    if (!agent->host().ephemeral()) continue;
    executions_.Disown(agent->name());
    fleet_.Remove(*agent);
  }
  fleet_.RetireUsedEphemerals();
  executions_.ReviewPods(now);
  executions_.StorePhases(now);
  runs_.ExpireApprovals(now);
  runs_.WakeOverdueFileWaits(now);
  runs_.ContinueLargeChanges(now);
  do {
    runs_.ReviewAwaiting(now);
    executions_.ReviewQueue(now);
    runs_.Settle(now);
    executions_.Dispatch(now);
    runs_.Settle(now);
  } while (fleet_.RetireUsedEphemerals());
  executions_.Preempt(now);
  executions_.helpers().Review(executions_.queue(), now);
  runs_.Settle(now);
}

absl::Time Scheduler::NextWake() const {
  return std::min({fleet_.NextWake(), executions_.NextWake(), pods_.NextWake(), runs_.NextWake()});
}

Changes Scheduler::TakeChanges() {
  Changes changes;
  fleet_.TakeChanges(changes);
  executions_.TakeChanges(changes);
  pods_.TakeChanges(changes);
  runs_.TakeChanges(changes);
  return changes;
}

std::optional<RunId> Scheduler::Builder(const records::ExecutionPlan& plan) {
  const Execution* const execution = executions_.FindShared(plan);
  if (execution == nullptr) return std::nullopt;
  return RunId{execution->plan->run_id()};
}

std::optional<v1::QueueExplanation> Scheduler::ExplainQueue(JobRef job, absl::Time now) {
  Advance(now);
  const Run* const run = runs_.Find(job.run);
  if (run == nullptr || run->state(job.index) != v1::JOB_STATE_QUEUED) return std::nullopt;
  if (const auto found = runs_.awaiting().find(job); found != runs_.awaiting().end()) {
    v1::QueueExplanation explanation = ExplainHosts(found->second.need, fleet_);
    *explanation.mutable_deadline_time() = ToProto(found->second.deadline);
    return explanation;
  }
  const Execution* const execution =
      executions_.Find(ExecutionId{run->job(job.index).job().execution_id()});
  if (execution == nullptr) return std::nullopt;
  return ExplainWait(*execution, executions_, fleet_, settings_, now);
}

std::string Scheduler::ExplainPreemption(ExecutionId id) {
  const Execution* const execution = executions_.Find(id);
  return execution == nullptr || execution->ended() ? ""
                                                    : DescribePreemption(*execution, settings_);
}

std::map<OwnerId, HeldBuilds> Scheduler::CountHeldBuilds() const {
  if (!quotas().limits_compute()) return {};
  return server::CountHeldBuilds(executions_.queue());
}

std::vector<v1::Demand> Scheduler::ListDemand() const {
  return server::ListDemand(executions_.queue(), runs_, fleet_);
}

}  // namespace buildml::server
