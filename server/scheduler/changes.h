// The scheduler's decisions: records to store, and actions to carry out once they are stored.

#ifndef SERVER_SCHEDULER_CHANGES_H_
#define SERVER_SCHEDULER_CHANGES_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "buildml/v1/agent.pb.h"
#include "server/scheduler/types.h"

namespace buildml::server {

// An order to the server to prepare, release or publish a job away from the scheduler's thread, and
// to report the result.
struct JobOrder {
  JobRef job;
  // The id comes back with the answer, so that an answer for a job that was reset meanwhile is
  // dropped.
  int64_t request_id = 0;
  // The job must take no stored result; see WithoutBuildCache.
  bool bypasses_cache = false;
};

struct ChangedJob {
  RunId run{};
  int64_t revision = 0;
  records::JobRecord record;
};

struct ChangedExecution {
  std::shared_ptr<const records::ExecutionPlan> plan;
  records::ExecutionRecord record;
  bool is_new = false;
  // With `is_new`: as in Prepared::Work.
  std::shared_ptr<const PackedPlan> packed = nullptr;
};

// The compiler calls that a helper reported when it ended. One that was stopped reports after its
// record is closed, and perhaps after its execution is over.
struct HelperCompiles {
  std::string scope;
  v1::CompileUse use;
};

// The messages to send, by agent name.
using Orders = std::map<std::string, v1::AttachResponse>;

struct Changes {
  // The members that are not tested here are only ever set together with `runs` or `executions`.
  bool empty() const {
    return runs.empty() && executions.empty() && agents.empty() && removed_agents.empty() &&
           prepare.empty() && release.empty() && publish.empty() && orders.empty() &&
           helper_compiles.empty();
  }

  std::vector<records::RunRecord> runs;
  std::vector<ChangedJob> jobs;
  std::vector<ChangedExecution> executions;
  std::vector<records::AgentRecord> agents;
  std::vector<std::string> removed_agents;
  // The executions whose stored results jobs took from the cache.
  std::vector<ExecutionId> hits;

  // Jobs to evaluate; see Scheduler::OnPrepared.
  std::vector<JobOrder> prepare;
  // Jobs whose `release` is to be carried out; see Scheduler::OnReleased.
  std::vector<JobOrder> release;
  // Jobs that publish, which are never in `release`. Each entry is one job, or the jobs of a run
  // that share a `release_group`, by index. Each job gets a Released of its own.
  std::vector<std::vector<JobOrder>> publish;
  Orders orders;
  std::vector<v1::Attempt> ended_attempts;
  std::vector<HelperCompiles> helper_compiles;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_CHANGES_H_
