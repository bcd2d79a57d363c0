// The scheduler. It does no I/O and reads no clock: events come in with the time, and decisions go
// out through TakeChanges. Not thread-safe.

#ifndef SERVER_SCHEDULER_SCHEDULER_H_
#define SERVER_SCHEDULER_SCHEDULER_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/scheduler/api.h"
#include "server/scheduler/history.h"  // For Learn, which whoever stores the changes calls.
#include "server/scheduler/pod_links.h"
#include "server/scheduler/runs.h"

namespace buildml::server {

// The agents, executions and runs that were live when the server last stopped.
struct StoredState {
  std::vector<records::AgentRecord> agents;
  std::vector<ChangedExecution> executions;
  std::vector<Run> runs;
  ExecutionId last_execution{};
  // The runs that were cancelled because there was no memory for them. They are not in `runs`.
  std::vector<records::RunRecord> cancelled = {};
  OwnLimits quotas = {};
};

class Scheduler final : public SchedulerApi {
 public:
  Scheduler(const SchedulerSettings& settings, Executions::IdMaker new_attempt_id,
            StoredState stored, absl::Time now);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  void Submit(Run run, absl::Time now) override;
  void OnPrepared(const Prepared& prepared, absl::Time now) override;
  void OnReleased(const Released& released, absl::Time now) override;
  void OnStepWaiting(const JobOrder& order, const std::string& reason) override {
    runs_.OnStepWaiting(order, reason);
  }
  void OnIndexChanged(const std::string& index) override { runs_.OnIndexChanged(index); }
  bool IsWanted(const JobOrder& order) const override { return runs_.IsWanted(order); }
  void Cancel(RunId id, const std::vector<int>& jobs, absl::Time now,
              const std::string& reason = "cancelled on request") override;
  absl::Status Retry(Run stored, std::vector<int> jobs, const std::set<int>& expired,
                     absl::Time now) override;
  absl::StatusOr<std::vector<int>> Decide(RunId id, const std::vector<int>& jobs,
                                          const Decision& decision, absl::Time now) override;
  const std::map<RunId, Run>& runs() const override { return runs_.runs(); }
  std::optional<RunId> Builder(const records::ExecutionPlan& plan) override;
  std::optional<v1::QueueExplanation> ExplainQueue(JobRef job, absl::Time now) override;
  std::string ExplainPreemption(ExecutionId id) override;
  std::vector<v1::Demand> ListDemand() const override;
  std::optional<RunningAttempt> FindRunning(const std::string& attempt_id) const override;

  const Quotas& quotas() const override { return executions_.quotas(); }
  absl::Status CheckQuotas(const records::RunRecord& run, int64_t jobs) override {
    return runs_.CheckQuotas(run, jobs);
  }
  void SetQuota(const OwnerId& owner, const v1::QuotaLimits& limits) override {
    executions_.SetQuota(owner, limits);
  }
  void SetOverfull(const std::map<OwnerId, Bytes>& stored) override {
    executions_.quotas().SetOverfull(stored);
  }
  std::map<OwnerId, HeldBuilds> CountHeldBuilds() const override;

  absl::Status OnAttach(const v1::AttachRequest& message, absl::Time now) override;
  void OnAgentMessage(const std::string& agent, const v1::AttachRequest& message,
                      absl::Time now) override;
  void OnDetach(const std::string& agent, absl::Time now) override;
  absl::Status Tell(const std::string& agent, const v1::AttachResponse& message) override;
  absl::StatusOr<v1::Agent> DrainAgent(const std::string& name, const std::string& reason) override;
  absl::StatusOr<v1::Agent> ResumeAgent(const std::string& name) override;
  absl::Status RemoveAgent(const std::string& name, absl::Time now) override;
  std::vector<v1::Agent> ListAgents(const std::string& after, int64_t most) const override;
  std::string WhyNoAgentFits(const HostRequirements& need) const override;
  std::string WhyRefused(const HostRequirements& need) const override {
    return fleet_.WhyRefused(need);
  }
  std::vector<std::string> AgentsReadyFor(const HostRequirements& need) const override;
  ImagesOnAgents FindImage(const HostRequirements& need,
                           const ImageReference& image) const override;

  // Acts on the passing of time and places what can start. Call it after each batch of events,
  // and at NextWake.
  void Advance(absl::Time now);
  absl::Time NextWake() const;
  // Everything decided since the last call. Runs and executions that have ended are then forgotten.
  Changes TakeChanges();

  const Fleet& fleet() const { return fleet_; }

 private:
  absl::Status CheckGreeting(const v1::AttachRequest& message,
                             const std::set<std::string>& reported);
  absl::StatusOr<Agent*> FindAgent(const std::string& name);

  const SchedulerSettings settings_;
  Fleet fleet_;
  Executions executions_;
  PodLinks pods_{settings_, fleet_, executions_};
  Runs runs_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_SCHEDULER_H_
