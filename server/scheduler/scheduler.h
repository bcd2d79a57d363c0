// The scheduler's core. It does no I/O and reads no clock: events come in with the time, and
// decisions go out through TakeChanges. Not thread-safe.

#ifndef SERVER_SCHEDULER_SCHEDULER_H_
#define SERVER_SCHEDULER_SCHEDULER_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/scheduler/runs.h"

namespace buildml::server {

// What was live when the server last stopped.
struct StoredState {
  std::vector<records::AgentRecord> agents;
  std::vector<ChangedExecution> executions;
  std::vector<Run> runs;
  ExecutionId last_execution{};
};

class Scheduler {
 public:
  Scheduler(const SchedulerSettings& settings, Executions::IdMaker new_attempt_id,
            StoredState stored, absl::Time now);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  // The run has a new id, and all its jobs are WAITING.
  void Submit(Run run, absl::Time now);
  void OnPrepared(const Prepared& prepared, absl::Time now);
  void OnReleased(const Released& released, absl::Time now);
  // Whether an answer to the order would still count.
  bool IsWanted(const JobOrder& order) const { return runs_.IsWanted(order); }
  // See Runs for these two.
  void Cancel(RunId id, const std::vector<int>& jobs, absl::Time now,
              const std::string& reason = "cancelled on request");
  absl::Status Retry(Run stored, std::vector<int> jobs, const std::set<int>& expired,
                     absl::Time now);

  // The first message of an agent's stream. A refused agent changes nothing.
  absl::Status OnAttach(const v1::AttachRequest& message, absl::Time now);
  // A later message, from an agent that is attached.
  void OnAgentMessage(const std::string& agent, const v1::AttachRequest& message, absl::Time now);
  void OnDetach(const std::string& agent, absl::Time now);
  // Adds to what a connected agent is sent with this batch.
  void Tell(const Agent& agent, const v1::AttachResponse& message);
  absl::StatusOr<v1::Agent> DrainAgent(const std::string& name, const std::string& reason);
  absl::StatusOr<v1::Agent> ResumeAgent(const std::string& name);
  absl::Status RemoveAgent(const std::string& name, absl::Time now);

  // Acts on the passing of time and places what can start. Call it after each batch of events,
  // and at NextWake.
  void Advance(absl::Time now);
  absl::Time NextWake() const;
  // Everything decided since the last call. What has ended is forgotten here.
  Changes TakeChanges();

  const Fleet& fleet() const { return fleet_; }
  const std::map<RunId, Run>& runs() const { return runs_.runs(); }
  // The run that started the build that a job with this plan would join.
  std::optional<RunId> Builder(const records::ExecutionPlan& plan);
  // Nothing if the job is not waiting for a host.
  std::optional<v1::QueueExplanation> ExplainQueue(JobRef job, absl::Time now);
  std::vector<v1::Demand> ListDemand() const;
  // The execution whose latest attempt this is, while it is under way; otherwise null.
  const Execution* FindAttempt(const std::string& attempt_id) const {
    return executions_.FindAttempt(attempt_id);
  }

 private:
  absl::Status CheckGreeting(const v1::AttachRequest& message,
                             const std::set<std::string>& reported);
  absl::StatusOr<Agent*> FindAgent(const std::string& name);

  const SchedulerSettings settings_;
  Fleet fleet_;
  Executions executions_;
  Runs runs_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_SCHEDULER_H_
