// Carries out the scheduler's JobOrders, away from its thread.

#ifndef SERVER_CONTROL_PREPARER_H_
#define SERVER_CONTROL_PREPARER_H_

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "server/artifacts/blob_store.h"
#include "server/artifacts/log_store.h"
#include "server/control/loop.h"
#include "server/plan/run_planner.h"

namespace boost::asio {
class thread_pool;
}  // namespace boost::asio

namespace buildml::server {

// Runs are prepared side by side, and each run's jobs one after another.
class Preparer {
 public:
  Preparer(const PlanTools& tools, const BlobStore& blobs, const LogStore& logs, Loop& loop);
  ~Preparer();

  // The rest is for the loop's thread. Adopt saves reading a new run's pipeline a second time.
  void Adopt(RunId run, std::unique_ptr<RunPlanner> planner);
  void OnCommitted(const Changes& changes);
  // Forgets every run. Answers still being worked out are dropped.
  void Reset();

 private:
  struct Desk;
  struct Batch;

  void Work(RunId id, const std::shared_ptr<Desk>& desk);
  absl::Status PrepareAll(RunId id, const std::shared_ptr<Desk>& desk,
                          const std::vector<JobOrder>& orders);
  absl::Status Look(Prepared::Work& work, Batch& batch) const;
  void Answer(RunId id, const std::shared_ptr<Desk>& desk, Batch batch);

  const PlanTools& tools_;
  const BlobStore& blobs_;
  const LogStore& logs_;
  Loop& loop_;
  std::map<RunId, std::shared_ptr<Desk>> desks_;
  std::unique_ptr<boost::asio::thread_pool> pool_;
};

}  // namespace buildml::server

#endif  // SERVER_CONTROL_PREPARER_H_
