// The steps that prepare jobs: evaluating their expressions, pinning their images and source, and
// looking up their keys.

#ifndef SERVER_RUNS_STEPS_JOB_PLANNER_POOL_H_
#define SERVER_RUNS_STEPS_JOB_PLANNER_POOL_H_

#include <map>
#include <memory>
#include <vector>

#include "server/loop/step_pool.h"
#include "server/plan/jobs/planning_budget.h"
#include "server/plan/jobs/run_planner.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/blobs/log_store.h"

namespace buildml::server {

// Runs are prepared side by side, and each run's jobs one after another. A job that waits for a
// remote is set aside, and has no thread meanwhile.
class JobPlannerPool {
 public:
  JobPlannerPool(const PlanDeps& deps, const BlobStore& blobs, const LogStore& logs, Loop& loop);
  ~JobPlannerPool();

  // Only the loop's thread calls these three. Adopt saves reading a new run's pipeline a second
  // time.
  void Adopt(RunId run, std::unique_ptr<RunPlanner> planner, RunBudget budget);
  void OnCommitted(const Changes& changes);
  // Forgets every run. Answers still being worked out are dropped.
  void CancelAll();

  // An error while no run can be prepared. Any thread may call it.
  absl::Status Health() const;

 private:
  struct RunQueue;
  class Step;

  // Starts a step for the queue, unless it has one. Any thread may call it.
  void Wake(RunId id, const std::shared_ptr<RunQueue>& queue);
  void NoteCancelledJobs(const Changes& changes);

  const PlanDeps& deps_;
  const BlobStore& blobs_;
  const LogStore& logs_;
  Loop& loop_;
  std::map<RunId, std::shared_ptr<RunQueue>> queues_;
  StepPool pool_;
};

}  // namespace buildml::server

#endif  // SERVER_RUNS_STEPS_JOB_PLANNER_POOL_H_
