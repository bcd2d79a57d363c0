#include "server/runs/steps/job_planner_pool.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <optional>
#include <set>

#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "server/footprint/run_memory.h"
#include "server/plan/jobs/submission.h"
#include "server/runs/cache/result_search.h"
#include "server/runs/steps/answer_packing.h"
#include "server/runs/steps/parked_jobs.h"
#include "server/runs/steps/upstream_jobs.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/results.h"

namespace buildml::server {
namespace {

// A step waits for no remote, but can for agents' lists of images, a bucket or a mirror's lock. The
// key of the pool is the run's ShareOwnerOf.
constexpr WorkerPool::Limits kPlanningThreads = {.threads = 128, .threads_per_key = 16};
// How long planning may stand still before the server counts as unhealthy.
constexpr absl::Duration kStuckTime = absl::Minutes(1);
// The most jobs whose wait is shown in one transaction.
constexpr size_t kWaitsShownAtOnce = 200;
// Answers gather for this long before they go to the scheduler together.
constexpr absl::Duration kGatherTime = absl::Milliseconds(20);
// A batch goes sooner if it is this large, and the next is begun once it is committed. So a large
// run makes no transaction long, and its answers do not pile up.
constexpr size_t kMostAnswers = 32;
constexpr Bytes kLargestBatch = KiB(256);
// The time limit for planning the jobs that became ready together.
constexpr absl::Duration kPrepareTimeLimit = absl::Hours(24);

absl::StatusOr<std::unique_ptr<RunPlanner>> LoadPlanner(const PlanDeps& deps, const v1::Run& run) {
  const RunId id{run.id()};
  records::RunPlan plan;
  std::vector<std::string> names;
  Pins pins;
  pipeline::Matrices matrices;
  RETURN_IF_ERROR(deps.readers.Read([&](Database& database) -> absl::Status {
    ASSIGN_OR_RETURN(plan, ReadRunPlan(database, id));
    ASSIGN_OR_RETURN(names, ReadJobNames(database, id));
    ASSIGN_OR_RETURN(pins, ReadPins(database, id));
    ASSIGN_OR_RETURN(matrices, ReadMatrices(database, id));
    return absl::OkStatus();
  }));
  // This may wait long for turns at the CPU, and the database's log grows while a read is open.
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
  std::vector<DueJob> due ABSL_GUARDED_BY(mutex);
  ParkedJobs parked ABSL_GUARDED_BY(mutex);
  // The key of the run's share of the threads. Empty until the run has been seen.
  std::string owner ABSL_GUARDED_BY(mutex);
  bool was_woken ABSL_GUARDED_BY(mutex) = false;
  bool has_step ABSL_GUARDED_BY(mutex) = false;
  // The jobs that have been cancelled and not retried, by index.
  std::set<int> cancelled_jobs ABSL_GUARDED_BY(mutex);
  CancelFlag cancelled;
  // Used only by the queue's step, of which there is at most one. Null until it is loaded, and
  // again once every job has been answered or the run's jobs have changed.
  std::unique_ptr<RunPlanner> planner;
  RunBudget budget;  // Likewise used only by the step.
};

// Prepares a run's jobs until its queue is empty.
class JobPlannerPool::Step final : public ServerStep {
 public:
  Step(JobPlannerPool& pool, RunId id, std::shared_ptr<RunQueue> queue)
      : pool_(pool),
        deps_(pool.deps_),
        blobs_(pool.blobs_),
        logs_(pool.logs_),
        loop_(pool.loop_),
        id_(id),
        queue_(std::move(queue)) {}

  void Run(StepContext& context) override {
    while (std::optional<Round> round = TakeRound()) {
      ShowWaits(round->waits, context);
      if (round->due.empty()) continue;
      context.SetTimeLimit(kPrepareTimeLimit);
      const absl::Status status = PrepareAll(round->due, context);
      if (status.ok()) continue;
      Batch refusals;
      for (const DueJob& job : round->due) {
        refusals.answers.push_back(
            {job.order, Prepared::Refused{PrintableLines(status.message())}});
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

  struct Round {
    std::vector<DueJob> due;
    std::vector<JobWait> waits;
  };

  // Nothing if there is nothing to do, and the queue then has no step.
  std::optional<Round> TakeRound() {
    const absl::MutexLock lock(&queue_->mutex);
    Round round;
    queue_->parked.Review(round.due, round.waits);
    std::ranges::move(std::exchange(queue_->due, {}), std::back_inserter(round.due));
    queue_->has_step = !queue_->cancelled.raised() && !(round.due.empty() && round.waits.empty());
    if (!queue_->has_step) return std::nullopt;
    return round;
  }

  // Sets the jobs' reasons. A job that was cancelled while it was being set aside is found here,
  // and its calls withdrawn.
  void ShowWaits(const std::vector<JobWait>& waits, const StepContext& context) {
    for (size_t first = 0; first < waits.size(); first += kWaitsShownAtOnce) {
      if (first > 0) AwaitCommit();
      std::vector<std::pair<JobOrder, std::string>> reasons;
      for (size_t at = first; at < std::min(first + kWaitsShownAtOnce, waits.size()); ++at) {
        reasons.emplace_back(waits[at].order, waits[at].Reason());
      }
      context.Post([queue = queue_, reasons = std::move(reasons)](LoopContext& ctx) {
        const absl::MutexLock lock(&queue->mutex);
        for (const auto& [order, reason] : reasons) {
          ctx.scheduler.OnStepWaiting(order, reason);
          if (!ctx.scheduler.IsWanted(order)) queue->parked.Drop(order);
        }
        return absl::OkStatus();
      });
    }
  }

  void AwaitCommit() {
    loop_.Call([](LoopContext&) { return absl::OkStatus(); }).IgnoreError();
  }

  // Frees the planner. The next load must find the pins and cells that it has posted, so this waits
  // until those are committed. If they fail to commit, this step is cancelled.
  void DropPlanner() {
    queue_->planner.reset();
    AwaitCommit();
  }

  // Prepares each order's job and posts the answers in batches. The orders after one that makes the
  // run grow go back to the queue. If it returns an error, no order has been answered.
  absl::Status PrepareAll(std::vector<DueJob>& due, const StepContext& context) {
    ASSIGN_OR_RETURN(const records::RunRecord record, deps_.readers.Get(ReadRun, id_));
    run_ = record.run();
    std::unique_ptr<RunPlanner>& planner = queue_->planner;
    if (planner != nullptr && planner->IsOutdated(record.run())) DropPlanner();
    if (planner == nullptr) {
      ASSIGN_OR_RETURN(planner, Load(record.run(), context));
    }
    planner->SetCancelled(!record.cancel_reason().empty());
    planner->calls().OnChange([&pool = pool_, id = id_, weak = std::weak_ptr(queue_)] {
      if (const std::shared_ptr<RunQueue> queue = weak.lock()) pool.Wake(id, queue);
    });
    UpstreamJobs ended(deps_.readers, id_, Bytes(deps_.memory->budget().count() / 4));
    const RunPlanner::Upstream upstream = [&ended](int index) { return ended.Get(index); };
    Batch batch;
    absl::Time send_by = SteadyNow() + kGatherTime;
    std::deque<DueJob> jobs(std::move_iterator(due.begin()), std::move_iterator(due.end()));
    while (!jobs.empty()) {
      ResumeParkedJobs(jobs, context);
      const JobOrder order = jobs.front().order;
      planner->calls().BeginJob(jobs.front().tickets);
      jobs.pop_front();
      ended.BeginJob();
      Prepared::Answer answer = WithinBudget(order, context, [&] {
        Prepared::Answer made = planner->Prepare(record.run(), order.job.index, upstream);
        if (auto* const work = std::get_if<Prepared::Work>(&made)) {
          const absl::Status added = AddHistoryAndCacheState(*work, batch);
          if (!added.ok()) made = Prepared::Refused{PrintableLines(added.message())};
        }
        return made;
      });
      PlanningCalls::Tickets awaited = planner->calls().EndJob();
      bool grows = false;
      if (awaited.empty()) {
        answer = WithinBudget(order, context,
                              [&] { return PackAnswer(deps_, record, order, std::move(answer)); });
        batch.size += BytesToStore(answer);
        grows = std::holds_alternative<Prepared::Grown>(answer);
        batch.answers.push_back({order, std::move(answer)});
      } else {
        const absl::MutexLock lock(&queue_->mutex);
        queue_->parked.Add({order, std::move(awaited)});
      }
      if (grows) {
        Post(std::move(batch), context);
        DropPlanner();
        const absl::MutexLock lock(&queue_->mutex);
        queue_->due.insert(queue_->due.begin(), jobs.begin(), jobs.end());
        return absl::OkStatus();
      }
      const bool is_full = batch.answers.size() >= kMostAnswers || batch.size >= kLargestBatch;
      if (is_full || SteadyNow() >= send_by || jobs.empty()) {
        Post(std::exchange(batch, {}), context);
        if (!jobs.empty()) AwaitCommit();
        send_by = SteadyNow() + kGatherTime;
      }
    }
    planner->EndBatch();
    // The planner's graph takes as much memory as the queued jobs. A retry loads it again.
    if (!HasParkedJobs() && planner->HasAnsweredAll()) DropPlanner();
    return absl::OkStatus();
  }

  // Puts the parked jobs whose answers have come at the front of `jobs`.
  void ResumeParkedJobs(std::deque<DueJob>& jobs, const StepContext& context) {
    Round round;
    if (const absl::MutexLock lock(&queue_->mutex); std::exchange(queue_->was_woken, false)) {
      queue_->parked.Review(round.due, round.waits);
    }
    jobs.insert(jobs.begin(), round.due.begin(), round.due.end());
    ShowWaits(round.waits, context);
  }

  bool HasParkedJobs() const {
    const absl::MutexLock lock(&queue_->mutex);
    return !queue_->parked.empty();
  }

  absl::StatusOr<std::unique_ptr<RunPlanner>> Load(const v1::Run& run, const StepContext& context) {
    return queue_->budget.For(run, deps_.settings.limits)
        .Run([&context] { return context.ShouldStop(); }, [&] { return LoadPlanner(deps_, run); });
  }

  // The answer of `work`, or a refusal if it is stopped. The scheduler drops the answer for a job
  // that has been cancelled, so a refusal that it takes is for a limit.
  Prepared::Answer WithinBudget(const JobOrder& order, const StepContext& context,
                                absl::FunctionRef<Prepared::Answer()> work) {
    const auto cancelled = [&] {
      const absl::MutexLock lock(&queue_->mutex);
      return context.ShouldStop() || queue_->cancelled_jobs.contains(order.job.index);
    };
    WorkBudget& budget = queue_->budget.For(run_, deps_.settings.limits);
    absl::StatusOr<Prepared::Answer> answer =
        budget.Run(cancelled, [&] { return absl::StatusOr<Prepared::Answer>(work()); });
    if (answer.ok()) return *std::move(answer);
    return Prepared::Refused{absl::IsCancelled(answer.status())
                                 ? "preparing the run's jobs took over " +
                                       HumanDuration(kPrepareTimeLimit)
                                 : std::string(answer.status().message())};
  }

  absl::Status AddHistoryAndCacheState(Prepared::Work& work, Batch& batch) const {
    const records::ExecutionPlan& plan = *work.plan;
    ASSIGN_OR_RETURN(work.profile, deps_.readers.Get(ReadProfile, plan.spec().repository(),
                                                     plan.pipeline(), plan.job()));
    if (plan.key().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const ResultSearch search,
                     SearchResults(deps_, queue_->planner->calls(), blobs_, logs_, plan));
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

  JobPlannerPool& pool_;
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
    : deps_(deps), blobs_(blobs), logs_(logs), loop_(loop), pool_(loop, kPlanningThreads) {}

JobPlannerPool::~JobPlannerPool() { CancelAll(); }

void JobPlannerPool::Adopt(RunId run, std::unique_ptr<RunPlanner> planner, RunBudget budget) {
  RunQueue& queue = *(queues_[run] = std::make_shared<RunQueue>());
  queue.planner = std::move(planner);
  queue.budget = std::move(budget);
}

void JobPlannerPool::NoteCancelledJobs(const Changes& changes) {
  for (const ChangedJob& change : changes.jobs) {
    const auto found = queues_.find(change.run);
    if (found == queues_.end()) continue;
    RunQueue& queue = *found->second;
    const v1::Job& job = change.record.job();
    const absl::MutexLock lock(&queue.mutex);
    if (job.state() == v1::JOB_STATE_CANCELLED) {
      queue.cancelled_jobs.insert(job.index());
    } else {
      queue.cancelled_jobs.erase(job.index());
    }
  }
}

void JobPlannerPool::OnCommitted(const Changes& changes) {
  NoteCancelledJobs(changes);
  for (const ChangedJob& change : changes.jobs) {
    const v1::Job& job = change.record.job();
    if (job.state() == v1::JOB_STATE_PREPARING) continue;
    const auto queue = queues_.find(change.run);
    if (queue == queues_.end()) continue;
    const absl::MutexLock lock(&queue->second->mutex);
    queue->second->parked.DropJob(job.index());
  }
  std::map<RunId, std::vector<JobOrder>> by_run;
  for (const JobOrder& order : changes.prepare) by_run[order.job.run].push_back(order);
  for (const auto& [id, orders] : by_run) {
    std::shared_ptr<RunQueue>& queue = queues_[id];
    if (queue == nullptr) queue = std::make_shared<RunQueue>();
    const absl::MutexLock lock(&queue->mutex);
    for (const JobOrder& order : orders) {
      queue->parked.DropJob(order.job.index);
      queue->due.push_back({order});
    }
  }
  for (const records::RunRecord& record : changes.runs) {
    const auto entry = queues_.find(RunId{record.run().id()});
    if (entry == queues_.end()) continue;
    const std::shared_ptr<RunQueue> queue = entry->second;
    if (HasEnded(record.run().state())) {
      queue->cancelled.Raise();
      by_run.erase(entry->first);
      queues_.erase(entry);
    } else if (const absl::MutexLock lock(&queue->mutex); queue->owner.empty()) {
      queue->owner = ShareOwnerOf(record.run());
    }
  }
  for (const auto& [id, orders] : by_run) Wake(id, queues_.at(id));
}

void JobPlannerPool::Wake(RunId id, const std::shared_ptr<RunQueue>& queue) {
  const absl::MutexLock lock(&queue->mutex);
  queue->was_woken = true;
  if (std::exchange(queue->has_step, true)) return;
  pool_.Start(queue->owner, std::make_shared<Step>(*this, id, queue), queue->cancelled);
}

absl::Status JobPlannerPool::Health() const {
  if (!pool_.IsStuck(kStuckTime)) return absl::OkStatus();
  return absl::UnavailableError("every thread that prepares jobs has been stuck for over " +
                                HumanDuration(kStuckTime));
}

void JobPlannerPool::CancelAll() {
  for (const auto& [id, queue] : std::exchange(queues_, {})) queue->cancelled.Raise();
}

}  // namespace buildml::server
