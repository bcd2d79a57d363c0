// A scheduler with everything around it played by plain objects: the store, the agents, the
// evaluation of jobs and the clock.

#ifndef TESTS_SERVER_SCHEDULER_RIG_H_
#define TESTS_SERVER_SCHEDULER_RIG_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/scheduler/scheduler.h"
#include "tests/support/testing.h"

namespace buildml::server {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

struct HostDef {
  int cpus = 1;
  int memory_gib = 64;
  int gpus = 0;
  int disk_gib = 100;
  std::string arch = "x86_64";
  std::string pool;
  std::string gpu_arch = "sm_90";
  bool ephemeral = false;
  bool caches_compiles = true;
};

struct JobDef {
  // Also names its profile, and its attempts in Rig::Running.
  std::string name;
  std::vector<std::string> needs;
  std::string key;
  int cpus = 1;
  int memory_gib = 0;
  int gpus = 0;
  int disk_gib = 0;
  int memory_per_job_gib = 0;
  // `compile.hosts`. Zero: the job has no `compile`.
  int hosts = 0;
  int priority = 0;
  bool repeatable = false;
  int script_retries = 0;
  int memory_retries = 2;
  bool allow_failure = false;
  bool fail_fast = false;
  std::string cache;
  std::string image = "sha256:image";
  // Changes the spec in ways that the fields above do not cover.
  std::function<void(v1::JobSpec&)> edit;
  // What evaluating it comes to, if not work.
  std::optional<Prepared::Answer> answer;
  // It cannot be evaluated until a host that fits is in service.
  bool asks_agent = false;
  // It has tags for the server to move.
  bool has_release = false;
  // If set, it is a job that publishes.
  std::string release_group;
  // Those of `needs` that are optional.
  std::vector<std::string> optional;
  // It has `if: always()`, unless `answer` says what its status function comes to.
  bool always = false;
  int max_parallel = 0;
  // Its own concurrency group.
  std::string group;
  bool cancel_in_progress = false;
  // If set, it needs this approval, which a test may change while the job waits.
  std::shared_ptr<const ApprovalRequest> approval;
  // As `answer`, but a test may change it.
  std::shared_ptr<const Prepared::Answer> changing_answer;
};

// "a0", "a1", ... made like `model`.
std::vector<JobDef> Copies(int count, const JobDef& model);

struct RunDef {
  std::string repository = "repo";
  std::string scope = kProtectedScope;
  std::string group;
  bool cancel_in_progress = false;
  std::string event;
  // The token whose quota it counts against.
  std::string token;
};

struct FakeAttempt {
  // A helper's is its job's with "+" in front.
  std::string job() const { return (assignment.helper() ? "+" : "") + assignment.spec().script(); }

  v1::Assignment assignment;
  absl::Time start;
  bool told_to_stop = false;
  std::optional<v1::Outcome> outcome;
  std::string stop_reason;
  v1::AttemptPhase phase = v1::ATTEMPT_PHASE_RUNNING;
};

struct FakeAgent {
  v1::Host host;
  v1::Inventory inventory;
  std::string instance = "first";
  bool connected = false;
  // Orders never arrive, as on a stream that is about to break.
  bool deaf = false;
  int probes = 0;
  v1::Welcome welcome;
  // By attempt id, until the scheduler says to forget them.
  std::map<std::string, FakeAttempt> attempts;
};

// Each event ends with Settle, unless `batching` is set.
class Rig {
 public:
  explicit Rig(const SchedulerSettings& settings = {});

  RunId Submit(const std::vector<JobDef>& jobs, const RunDef& run = {});
  void Cancel(RunId run, const std::string& job = "");
  absl::Status Retry(RunId run, const std::string& job = "", const std::set<int>& expired = {});
  void SetQuota(const OwnerId& owner, const v1::QuotaLimits& limits);
  // Sets what history says of a job.
  void Teach(const std::string& job, absl::Duration warm, std::optional<absl::Duration> cold = {});

  FakeAgent& AddHost(const std::string& name, const HostDef& host = {});
  v1::AttachRequest HelloOf(const std::string& name) const;
  void Attach(const std::string& name);
  void Detach(const std::string& name);
  // Sends the agent's host and inventory again.
  void Announce(const std::string& name);
  void Send(const std::string& name, const v1::AttachRequest& message);
  void GiveCache(const std::string& host, const std::string& cache);
  // Ends the oldest attempt of a job that is still going: "build", or "build@host".
  void Finish(const std::string& job, v1::FailureKind failure = v1::FAILURE_KIND_UNSPECIFIED);
  void Finish(const std::string& host, const std::string& attempt_id, v1::Outcome outcome);

  // Answers the oldest of `releases`.
  void FinishRelease(v1::FailureKind failure = v1::FAILURE_KIND_UNSPECIFIED);
  // Answers every job of the oldest of `publishing`.
  void FinishPublishing(v1::FailureKind failure = v1::FAILURE_KIND_UNSPECIFIED);

  // Moves the clock, waking the scheduler whenever it asks to be.
  void Wait(absl::Duration time);
  // Stores what was decided and sends the orders. False if there were none.
  bool Commit();
  // Does what the control loop does, until nothing more follows.
  void Settle();
  // Replaces the scheduler with one made from what was stored. Every agent is left detached.
  void Restart();
  void AttachAll();

  // "a@h1 b@h2": the attempts that are going on, by name.
  std::string Running() const;
  // "succeeded running waiting": the stored states of a run's jobs.
  std::string States(RunId run) const;
  std::string State(RunId run) const { return EnumWord(RunOf(run).state()); }
  const v1::Run& RunOf(RunId run) const { return runs_.at(run).record.run(); }
  const v1::Job& JobOf(RunId run, const std::string& job) const;
  const records::ExecutionRecord& ExecutionOf(RunId run, const std::string& job) const;
  // The attempt that Finish(job) would end.
  const FakeAttempt& AttemptOf(const std::string& job) const { return *Locate(job).second; }
  const v1::Grant& GrantOf(const std::string& job) const {
    return AttemptOf(job).assignment.grant();
  }
  v1::QueueExplanation Explain(RunId run, const std::string& job);
  v1::Agent Describe(const std::string& host) const;
  const std::map<ExecutionId, ChangedExecution>& executions() const { return executions_; }
  Scheduler& scheduler() { return *scheduler_; }
  absl::Time now() const { return now_; }

  std::map<std::string, FakeAgent> agents;
  // By job name.
  std::map<std::string, records::Profile> profiles;
  // The orders to release that have not been answered, oldest first.
  std::vector<JobOrder> releases;
  std::vector<std::vector<JobOrder>> publishing;
  // Takes the orders of the streams that are not those of `agents`.
  std::function<void(const std::string&, const v1::AttachResponse&)> deliver_to_others;
  bool batching = false;
  // Leaves JobOrders unanswered.
  bool slow_evaluation = false;

 private:
  struct StoredRun {
    std::vector<JobDef> defs;
    records::RunRecord record;
    std::vector<records::JobRecord> jobs;
  };

  void AfterEvent();
  int IndexOf(RunId run, const std::string& job) const;
  std::vector<int> Select(RunId run, const std::string& job) const;
  std::pair<std::string, const FakeAttempt*> Locate(const std::string& job) const;
  Prepared::Answer Evaluate(JobRef job);
  void Store(const Changes& changes);
  void Deliver(const std::string& name, const v1::AttachResponse& orders);

  SchedulerSettings settings_;
  absl::Time now_ = absl::FromUnixSeconds(1'800'000'000);
  int last_attempt_ = 0;
  std::unique_ptr<Scheduler> scheduler_;
  std::vector<JobOrder> unanswered_;

  std::map<RunId, StoredRun> runs_;
  std::map<ExecutionId, ChangedExecution> executions_;
  std::map<std::string, records::AgentRecord> agent_records_;
  OwnLimits quotas_;
  // By scope and key.
  std::map<std::pair<std::string, std::string>, ExecutionId> results_;
};

}  // namespace buildml::server

#endif  // TESTS_SERVER_SCHEDULER_RIG_H_
