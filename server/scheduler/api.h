// The scheduler's interface for the rest of the server. The public headers are this one, run.h,
// changes.h, prepared.h, quotas.h, fit.h, driver.h, wheel_growth.h, types.h, pools.h and
// pod_names.h. Only the loop and the code that stores the scheduler's state include scheduler.h.

#ifndef SERVER_SCHEDULER_API_H_
#define SERVER_SCHEDULER_API_H_

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "buildml/v1/fleet.pb.h"
#include "common/base/image_reference.h"
#include "server/scheduler/prepared.h"
#include "server/scheduler/quotas.h"
#include "server/scheduler/run.h"

namespace buildml::server {

// The images that the agents which fit a job have under one name.
struct ImagesOnAgents {
  // Whether an agent that fits is in service, and so could be asked.
  bool asked = false;
  // Whether a cluster fits. Its Pods can use only an image from a registry.
  bool has_cluster = false;
  // Whether only clusters are in service, and a host that could be asked may yet come.
  bool expects_host = false;
  // Image ids, newest first: of the agents in service or, if they have none, of the others. An
  // image that needs a newer driver than its host has is listed only if there is no other.
  std::vector<std::string> ids;
  // By id, for the images whose variables an agent has read.
  std::map<std::string, v1::CudaEnv> cuda_envs;
};

struct RunningAttempt {
  v1::Attempt attempt;
  std::shared_ptr<const records::ExecutionPlan> plan;
};

// The scheduler is not thread-safe, and is reached only through a LoopContext.
class SchedulerApi {
 public:
  virtual ~SchedulerApi() = default;

  // Adds a run, which must have a new id and only WAITING jobs.
  virtual void Submit(Run run, absl::Time now) = 0;
  virtual void OnPrepared(const Prepared& prepared, absl::Time now) = 0;
  virtual void OnReleased(const Released& released, absl::Time now) = 0;
  // Shows what the step of `order` is waiting for as its job's reason, if the order is still
  // wanted. An empty `reason` puts the usual one back.
  virtual void OnStepWaiting(const JobOrder& order, const std::string& reason) = 0;
  // Has the jobs that wait for files of `index` look again. Call it in the transaction that changes
  // the index's files or settings.
  virtual void OnIndexChanged(const std::string& index) = 0;
  // Whether the scheduler still waits for the answer to `order`. False once it has been answered,
  // or its job has been cancelled or reset.
  virtual bool IsWanted(const JobOrder& order) const = 0;
  // Cancels the jobs with the indices `jobs`, or the whole run if `jobs` is empty. The jobs of a
  // run that outlive a cancel, such as those with `if: always()`, are stopped by a second one.
  virtual void Cancel(RunId id, const std::vector<int>& jobs, absl::Time now,
                      const std::string& reason = "cancelled on request") = 0;
  // Runs `jobs` again or, if there are none, those that failed or were cancelled. `stored` is the
  // run as the database has it, and `expired` are its jobs whose files retention has removed.
  virtual absl::Status Retry(Run stored, std::vector<int> jobs, const std::set<int>& expired,
                             absl::Time now) = 0;
  // Approves or rejects those of `jobs` that wait for approval, and returns them. `jobs` must not
  // be empty. Decides on none if the actor may not decide on all; errors are those of ApproveJob.
  virtual absl::StatusOr<std::vector<int>> Decide(RunId id, const std::vector<int>& jobs,
                                                  const Decision& decision, absl::Time now) = 0;
  // The runs that have not ended.
  virtual const std::map<RunId, Run>& runs() const = 0;
  // The run that started the execution which a job with this plan would share. Nothing if there is
  // no such execution.
  virtual std::optional<RunId> Builder(const records::ExecutionPlan& plan) = 0;
  // Why the job waits for a host. Nothing if it does not.
  virtual std::optional<v1::QueueExplanation> ExplainQueue(JobRef job, absl::Time now) = 0;
  // Whether the execution can be preempted, in words. Empty if it has ended.
  virtual std::string ExplainPreemption(ExecutionId id) = 0;
  virtual std::vector<v1::Demand> ListDemand() const = 0;
  // The attempt with its plan. Nothing unless it is under way.
  virtual std::optional<RunningAttempt> FindRunning(const std::string& attempt_id) const = 0;

  virtual const Quotas& quotas() const = 0;
  // Whether a new run of that many jobs is within its quotas. Errors are those of Quotas::Admit.
  virtual absl::Status CheckQuotas(const records::RunRecord& run, int64_t jobs) = 0;
  // Replaces an owner's own limits. The caller stores them.
  virtual void SetQuota(const OwnerId& owner, const v1::QuotaLimits& limits) = 0;
  // As Quotas::SetOverfull.
  virtual void SetOverfull(const std::map<OwnerId, Bytes>& stored) = 0;
  // The owners whose shares or caps hold builds back.
  virtual std::map<OwnerId, HeldBuilds> CountHeldBuilds() const = 0;

  // Handles the first message of an agent's stream. An error refuses the agent and changes nothing.
  // This and the next two take a Pod's stream too, by its PodStreamName; see PodLinks.
  virtual absl::Status OnAttach(const v1::AttachRequest& message, absl::Time now) = 0;
  // Handles any message after the first from an attached agent.
  virtual void OnAgentMessage(const std::string& agent, const v1::AttachRequest& message,
                              absl::Time now) = 0;
  virtual void OnDetach(const std::string& agent, absl::Time now) = 0;
  // Merges `message` into what the agent is sent once the current batch of events is committed.
  // kUnavailable if the agent is not connected.
  virtual absl::Status Tell(const std::string& agent, const v1::AttachResponse& message) = 0;
  virtual absl::StatusOr<v1::Agent> DrainAgent(const std::string& name,
                                               const std::string& reason) = 0;
  virtual absl::StatusOr<v1::Agent> ResumeAgent(const std::string& name) = 0;
  virtual absl::Status RemoveAgent(const std::string& name, absl::Time now) = 0;
  // The agents in order of name, starting past `after`. A negative `most` is no limit.
  virtual std::vector<v1::Agent> ListAgents(const std::string& after, int64_t most) const = 0;
  // Why no known agent, in service or not, meets `need`. Empty if one does.
  virtual std::string WhyNoAgentFits(const HostRequirements& need) const = 0;
  // Why a job that has to be built would fail at once: it cannot be a Pod, and its pools have only
  // clusters. Empty if it would not.
  virtual std::string WhyRefused(const HostRequirements& need) const = 0;
  // The names of the agents that fit and are in service, but for clusters, which list no images.
  virtual std::vector<std::string> AgentsReadyFor(const HostRequirements& need) const = 0;
  // Looks `image` up in the inventories that the agents last sent.
  virtual ImagesOnAgents FindImage(const HostRequirements& need,
                                   const ImageReference& image) const = 0;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_API_H_
