#include "server/runs/steps/job_planner_pool.h"

#include "absl/synchronization/mutex.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "server/plan/jobs/submission.h"
#include "server/runs/cache/result_search.h"
#include "server/runs/steps/answer_packing.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/results.h"

namespace buildml::server {
namespace {

// The pool is large, so that runs stuck on a silent remote leave threads for the others.
constexpr size_t kThreads = 128;
// Answers gather for this long before they go to the scheduler together.
constexpr absl::Duration kGatherTime = absl::Milliseconds(20);
// A batch goes sooner if it is this large, and the next is begun once it is committed. So a large
// run makes no transaction long, and its answers do not pile up.
constexpr size_t kMostAnswers = 32;
constexpr Bytes kLargestBatch = KiB(256);
// The time limit for planning the jobs that became ready together. The first fetch of a large
// repository can take hours.
constexpr absl::Duration kPrepareTimeLimit = absl::Hours(24);

absl::StatusOr<std::unique_ptr<RunPlanner>> LoadPlanner(Database& database, const PlanDeps& deps,
                                                        const v1::Run& run) {
  const RunId id{run.id()};
  ASSIGN_OR_RETURN(records::RunPlan plan, ReadRunPlan(database, id));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ReadJobNames(database, id));
  ASSIGN_OR_RETURN(Pins pins, ReadPins(database, id));
  ASSIGN_OR_RETURN(const pipeline::Matrices matrices, ReadMatrices(database, id));
  ASSIGN_OR_RETURN(pipeline::Graph graph, ReloadGraph(run, plan, matrices));
  return std::make_unique<RunPlanner>(deps, run, std::move(plan), std::move(graph), names,
                                      std::move(pins));
}

// Sets `result` in a Work answer to a stored result with its key, if there is one. This runs on the
// loop's thread, so that no build can end between this look-up and the scheduler's search for a
// build to share.
absl::Status AddResult(Database& database, Prepared& prepared) {
  auto* const work = std::get_if<Prepared::Work>(&prepared.answer);
  if (work == nullptr || work->plan->key().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<ExecutionId> results,
                   FindResults(database, work->plan->key(), work->plan->spec().scope()));
  if (results.empty()) return absl::OkStatus();
  work->result = results.front();
  if (!work->growth_limit) return absl::OkStatus();
  ASSIGN_OR_RETURN(const records::ExecutionRecord result, ReadExecution(database, *work->result));
  work->result_outputs = result.outcome().outputs();
  return absl::OkStatus();
}

}  // namespace

// The jobs of one live run that wait to be prepared.
struct JobPlannerPool::RunQueue {
  absl::Mutex mutex;
  std::vector<JobOrder> orders ABSL_GUARDED_BY(mutex);
  bool has_step ABSL_GUARDED_BY(mutex) = false;
  CancelFlag cancelled;
  // Used only by the queue's step, of which there is at most one. Null until it is loaded, and
  // again once every job has been answered or the run's jobs have changed.
  std::unique_ptr<RunPlanner> planner;
};

// Prepares a run's jobs until its queue is empty.
class JobPlannerPool::Step final : public ServerStep {
 public:
  Step(const JobPlannerPool& pool, RunId id, std::shared_ptr<RunQueue> queue)
      : deps_(pool.deps_),
        blobs_(pool.blobs_),
        logs_(pool.logs_),
        loop_(pool.loop_),
        id_(id),
        queue_(std::move(queue)) {}

  void Run(StepContext& context) override {
    for (std::vector<JobOrder> orders = TakeOrders(); !orders.empty(); orders = TakeOrders()) {
      context.SetTimeLimit(kPrepareTimeLimit);
      const absl::Status status = PrepareAll(orders, context);
      if (status.ok()) continue;
      Batch refusals;
      for (const JobOrder& order : orders) {
        refusals.answers.push_back({order, Prepared::Refused{PrintableLines(status.message())}});
      }
      Post(std::move(refusals), context);
    }
  }

 private:
  struct Batch {
    std::vector<Prepared> answers;
    // Stored results that have lost a file, and must not be taken.
    std::vector<ExecutionId> damaged;
    Bytes size;
  };

  std::vector<JobOrder> TakeOrders() {
    const absl::MutexLock lock(&queue_->mutex);
    queue_->has_step = !queue_->orders.empty();
    return std::exchange(queue_->orders, {});
  }

  // Frees the planner. The next load must find the pins and cells that it has posted, so this waits
  // until those are committed. If they fail to commit, this step is cancelled.
  void DropPlanner() {
    queue_->planner.reset();
    AwaitCommit();
  }

  void AwaitCommit() {
    loop_.Call([](LoopContext&) { return absl::OkStatus(); }).IgnoreError();
  }

  // Prepares each order's job and posts the answers in batches. The orders after one that makes the
  // run grow go back to the queue. If it returns an error, no order has been answered.
  absl::Status PrepareAll(const std::vector<JobOrder>& orders, const StepContext& context) {
    ASSIGN_OR_RETURN(const records::RunRecord record, deps_.readers.Get(ReadRun, id_));
    run_ = record.run();
    std::unique_ptr<RunPlanner>& planner = queue_->planner;
    if (planner != nullptr && planner->IsOutdated(record.run())) DropPlanner();
    if (planner == nullptr) {
      ASSIGN_OR_RETURN(planner, deps_.readers.Get(LoadPlanner, deps_, record.run()));
    }
    planner->SetCancelled(!record.cancel_reason().empty());
    std::map<int, records::JobRecord> ended;
    const RunPlanner::Upstream upstream = [&](int index) -> absl::StatusOr<const v1::Job*> {
      if (!ended.contains(index)) {
        ASSIGN_OR_RETURN(ended[index], deps_.readers.Get(ReadJob, JobRef{id_, index}));
      }
      return &ended[index].job();
    };
    Batch batch;
    absl::Time send_by = SteadyNow() + kGatherTime;
    for (const JobOrder& order : orders) {
      Prepared::Answer answer = context.ShouldStop()
                                    ? Prepared::Refused{"preparing the run's jobs took over " +
                                                        HumanDuration(kPrepareTimeLimit)}
                                    : planner->Prepare(record.run(), order.job.index, upstream);
      if (auto* const work = std::get_if<Prepared::Work>(&answer)) {
        const absl::Status added = AddHistoryAndCacheState(*work, batch);
        if (!added.ok()) answer = Prepared::Refused{PrintableLines(added.message())};
      }
      answer = PackAnswer(deps_, record, order, std::move(answer));
      batch.size += BytesToStore(answer);
      const bool grows = std::holds_alternative<Prepared::Grown>(answer);
      batch.answers.push_back({order, std::move(answer)});
      if (grows) {
        Post(std::move(batch), context);
        DropPlanner();
        const absl::MutexLock lock(&queue_->mutex);
        queue_->orders.insert(queue_->orders.begin(), &order + 1, &orders.back() + 1);
        return absl::OkStatus();
      }
      const bool is_full = batch.answers.size() >= kMostAnswers || batch.size >= kLargestBatch;
      if (is_full || SteadyNow() >= send_by || &order == &orders.back()) {
        Post(std::exchange(batch, {}), context);
        if (&order != &orders.back()) AwaitCommit();
        send_by = SteadyNow() + kGatherTime;
      }
    }
    planner->EndBatch();
    // The planner's graph takes as much memory as the queued jobs. A retry loads it again.
    if (planner->HasAnsweredAll()) DropPlanner();
    return absl::OkStatus();
  }

  absl::Status AddHistoryAndCacheState(Prepared::Work& work, Batch& batch) const {
    const records::ExecutionPlan& plan = *work.plan;
    ASSIGN_OR_RETURN(work.profile, deps_.readers.Get(ReadProfile, plan.spec().repository(),
                                                     plan.pipeline(), plan.job()));
    if (plan.key().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const ResultSearch search, SearchResults(deps_, blobs_, logs_, plan));
    if (!search.damaged.empty()) work.miss_reason = kDamagedResult;
    batch.damaged.insert(batch.damaged.end(), search.damaged.begin(), search.damaged.end());
    return absl::OkStatus();
  }

  void Post(Batch batch, const StepContext& context) {
    PackedPins pins = queue_->planner == nullptr
                          ? PackedPins()
                          : PackPins(deps_, run_, queue_->planner->TakeFreshPins());
    context.Post([id = id_, batch = std::make_shared<Batch>(std::move(batch)),
                  pins = std::move(pins)](LoopContext& ctx) -> absl::Status {
      RETURN_IF_ERROR(AddPins(ctx.database, id, pins));
      for (const ExecutionId result : batch->damaged) {
        RETURN_IF_ERROR(DropResult(ctx.database, result).status());
      }
      for (Prepared& prepared : batch->answers) {
        RETURN_IF_ERROR(AddResult(ctx.database, prepared));
        ctx.scheduler.OnPrepared(prepared, ctx.now);
      }
      return absl::OkStatus();
    });
  }

  const PlanDeps& deps_;
  const BlobStore& blobs_;
  const LogStore& logs_;
  Loop& loop_;
  const RunId id_;
  // The run, as it was last read.
  v1::Run run_;
  const std::shared_ptr<RunQueue> queue_;
};

JobPlannerPool::JobPlannerPool(const PlanDeps& deps, const BlobStore& blobs, const LogStore& logs,
                               Loop& loop)
    : deps_(deps), blobs_(blobs), logs_(logs), loop_(loop), pool_(loop, {.threads = kThreads}) {}

JobPlannerPool::~JobPlannerPool() { CancelAll(); }

void JobPlannerPool::Adopt(RunId run, std::unique_ptr<RunPlanner> planner) {
  (queues_[run] = std::make_shared<RunQueue>())->planner = std::move(planner);
}

void JobPlannerPool::OnCommitted(const Changes& changes) {
  std::map<RunId, std::vector<JobOrder>> by_run;
  for (const JobOrder& order : changes.prepare) by_run[order.job.run].push_back(order);
  for (const auto& [id, orders] : by_run) {
    std::shared_ptr<RunQueue>& queue = queues_[id];
    if (queue == nullptr) queue = std::make_shared<RunQueue>();
    const absl::MutexLock lock(&queue->mutex);
    queue->orders.insert(queue->orders.end(), orders.begin(), orders.end());
    if (!std::exchange(queue->has_step, true)) {
      pool_.Start("", std::make_shared<Step>(*this, id, queue), queue->cancelled);
    }
  }
  for (const records::RunRecord& record : changes.runs) {
    if (!HasEnded(record.run().state())) continue;
    const auto ended = queues_.extract(RunId{record.run().id()});
    if (!ended.empty()) ended.mapped()->cancelled.Raise();
  }
}

void JobPlannerPool::CancelAll() {
  for (const auto& [id, queue] : std::exchange(queues_, {})) queue->cancelled.Raise();
}

}  // namespace buildml::server
