// The server: the real scheduler, store, batches and table of streams, under a model of the loop,
// of the workers that prepare and release jobs, and of the calls that users make.

#ifndef TESTS_FAULTS_SERVER_H_
#define TESTS_FAULTS_SERVER_H_

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "server/loop/persistent_scheduler.h"
#include "tests/faults/approvals.h"
#include "tests/faults/referee.h"
#include "tests/faults/wire.h"
#include "tests/faults/workload.h"

namespace buildml::faults {

class Server {
 public:
  // The world, the referee and the pipelines must outlive the server.
  Server(World& world, Referee& referee, const server::SchedulerSettings& settings,
         const std::vector<Pipeline>& pipelines);

  // Null while the server is down.
  std::shared_ptr<Wire> Accept();
  // Tries again, with the same idempotency key, until it is acknowledged.
  void Submit(const Pipeline& pipeline);
  // With no jobs named, the whole run.
  void Cancel(server::RunId run, const std::vector<int>& jobs);
  void Retry(server::RunId run);
  // Retries a job that one of the pipeline's matrices is computed from, or cancels a placeholder.
  void SteerGrowth(const Pipeline& pipeline);

  // Kills the server, which starts again after `outage`.
  void Crash(absl::Duration outage);
  // Like Crash, but between the next commit and acting on it.
  void CrashAfterCommit(absl::Duration outage) { outage_after_commit_ = outage; }
  void FailCommits(absl::Duration time) { failing_until_ = world_.now() + time; }
  // Pauses the server, as if it were stopped by a signal.
  void Freeze(absl::Duration time);
  // Copies the database now, and after `lag` crashes and starts from the copy. With failover, the
  // bucket takes nothing meanwhile.
  void RestoreFromCopy(absl::Duration lag);

  // Whether the scheduler has nothing set aside on any host.
  bool HasNoAllocations();
  server::Database& database() { return *database_; }

 private:
  using Event = std::function<absl::Status(server::LoopContext&)>;
  using Done = std::function<void(const absl::Status&)>;

  // The state that a crash loses.
  struct Process {
    explicit Process(Server& owner);

    server::PersistentScheduler scheduler;
    server::AgentStreamTable streams;
    std::vector<server::PersistentScheduler::Step> steps;
    std::vector<Done> callers;
    std::vector<std::shared_ptr<Wire>> wires;
    absl::Time next_batch = absl::InfiniteFuture();
    bool needs_loading = false;
  };

  void Start();
  void Post(Event event, bool uses_database, Done done = nullptr);
  void WakeBy(absl::Time time);
  void RunBatch();
  absl::Status SpoilCommit();
  void Act(const server::Changes& changes);
  // Runs an event after a worker's delay, unless the scheduler has been replaced by then.
  void Answer(Event event);
  const Pipeline& PipelineOf(const v1::Run& run) const {
    return pipelines_.at(std::stoul(run.commit()));
  }
  void CheckGrowth(const server::Changes& changes);
  void Prepare(const server::JobOrder& order);
  void Release(const std::vector<server::JobOrder>& orders);
  void Execute(const std::string& sql);

  World& world_;
  Referee& referee_;
  const server::SchedulerSettings settings_;
  const std::vector<Pipeline>& pipelines_;
  const std::unique_ptr<server::Database> database_;
  Approvals approvals_;
  Standby standby_{world_, world_.OneIn(3)};
  std::unique_ptr<Process> process_;
  // Rises whenever the scheduler is thrown away.
  int epoch_ = 0;
  int last_attempt_ = 0;
  std::optional<absl::Duration> outage_after_commit_;
  absl::Time failing_until_;
  absl::Time frozen_until_;
  bool has_copy_ = false;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_SERVER_H_
