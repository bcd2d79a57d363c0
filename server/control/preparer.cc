#include "server/control/preparer.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/text.h"
#include "server/control/results.h"
#include "server/plan/submission.h"
#include "server/store/executions.h"
#include "server/store/results.h"

namespace buildml::server {
namespace {

// Many, because runs that wait for a silent remote must leave threads for the others.
constexpr size_t kThreads = 128;
// Answers gather for this long before they go to the scheduler together.
constexpr absl::Duration kGatherTime = absl::Milliseconds(20);

absl::StatusOr<std::unique_ptr<RunPlanner>> LoadPlanner(Database& database, const PlanTools& tools,
                                                        const v1::Run& run) {
  const RunId id{run.id()};
  ASSIGN_OR_RETURN(records::RunPlan plan, ReadRunPlan(database, id));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ReadJobNames(database, id));
  ASSIGN_OR_RETURN(Pins pins, ReadPins(database, id));
  ASSIGN_OR_RETURN(pipeline::Graph graph, ReloadGraph(run, plan));
  return std::make_unique<RunPlanner>(tools, run, std::move(plan), std::move(graph), names,
                                      std::move(pins));
}

// The look-up is made on the loop's thread, so that no build can end between it and the
// scheduler's look at the builds in flight.
absl::Status AddResult(Database& database, Prepared& prepared) {
  auto* const work = std::get_if<Prepared::Work>(&prepared.answer);
  if (work == nullptr || work->plan->key().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<ExecutionId> results,
                   FindResults(database, work->plan->key(), work->plan->spec().scope()));
  if (!results.empty()) work->result = results.front();
  return absl::OkStatus();
}

}  // namespace

// The work of one live run.
struct Preparer::Desk {
  std::mutex mutex;
  std::vector<JobOrder> orders;
  bool is_manned = false;
  // For the thread that mans the desk. Null while it is not needed.
  std::unique_ptr<RunPlanner> planner;
};

struct Preparer::Batch {
  std::vector<Prepared> answers;
  std::vector<ExecutionId> damaged;
};

Preparer::Preparer(const PlanTools& tools, const BlobStore& blobs, const LogStore& logs, Loop& loop)
    : tools_(tools),
      blobs_(blobs),
      logs_(logs),
      loop_(loop),
      pool_(std::make_unique<boost::asio::thread_pool>(kThreads)) {}

Preparer::~Preparer() = default;

void Preparer::Adopt(RunId run, std::unique_ptr<RunPlanner> planner) {
  (desks_[run] = std::make_shared<Desk>())->planner = std::move(planner);
}

void Preparer::OnCommitted(const Changes& changes) {
  std::map<RunId, std::vector<JobOrder>> by_run;
  for (const JobOrder& order : changes.prepare) by_run[order.job.run].push_back(order);
  for (const auto& [id, orders] : by_run) {
    std::shared_ptr<Desk>& desk = desks_[id];
    if (desk == nullptr) desk = std::make_shared<Desk>();
    const std::scoped_lock lock(desk->mutex);
    desk->orders.insert(desk->orders.end(), orders.begin(), orders.end());
    if (!std::exchange(desk->is_manned, true)) {
      boost::asio::post(*pool_, [this, id = id, desk] { Work(id, desk); });
    }
  }
  for (const records::RunRecord& record : changes.runs) {
    if (HasEnded(record.run().state())) desks_.erase(RunId{record.run().id()});
  }
}

void Preparer::Reset() { desks_.clear(); }

void Preparer::Work(RunId id, const std::shared_ptr<Desk>& desk) {
  while (true) {
    std::vector<JobOrder> orders;
    {
      const std::scoped_lock lock(desk->mutex);
      orders.swap(desk->orders);
      desk->is_manned = !orders.empty();
    }
    if (orders.empty()) return;
    const absl::Status status = PrepareAll(id, desk, orders);
    if (status.ok()) continue;
    Batch refusals;
    for (const JobOrder& order : orders) {
      refusals.answers.push_back({order, Prepared::Refused{PrintableLines(status.message())}});
    }
    Answer(id, desk, std::move(refusals));
  }
}

// After an error no order has been answered.
absl::Status Preparer::PrepareAll(RunId id, const std::shared_ptr<Desk>& desk,
                                  const std::vector<JobOrder>& orders) {
  ASSIGN_OR_RETURN(const records::RunRecord record, tools_.readers.Get(ReadRun, id));
  if (desk->planner == nullptr) {
    ASSIGN_OR_RETURN(desk->planner, tools_.readers.Get(LoadPlanner, tools_, record.run()));
  }
  std::map<int, records::JobRecord> ended;
  const RunPlanner::Upstream upstream = [&](int index) -> absl::StatusOr<const v1::Job*> {
    if (!ended.contains(index)) {
      ASSIGN_OR_RETURN(ended[index], tools_.readers.Get(ReadJob, JobRef{id, index}));
    }
    return &ended[index].job();
  };
  Batch batch;
  absl::Time send_by = SteadyNow() + kGatherTime;
  for (const JobOrder& order : orders) {
    Prepared::Answer answer = desk->planner->Prepare(record.run(), order.job.index, upstream);
    if (auto* const work = std::get_if<Prepared::Work>(&answer)) {
      const absl::Status looked = Look(*work, batch);
      if (!looked.ok()) answer = Prepared::Refused{PrintableLines(looked.message())};
    }
    batch.answers.push_back({order, std::move(answer)});
    if (SteadyNow() >= send_by || &order == &orders.back()) {
      Answer(id, desk, std::exchange(batch, {}));
      send_by = SteadyNow() + kGatherTime;
    }
  }
  desk->planner->Rest();
  if (desk->planner->HasAnsweredAll()) {
    // The graph takes as much memory as the queued jobs, and a retry can read it again. It must
    // then find the pins, so wait for the answers. If they fail to commit, this desk is dropped.
    desk->planner.reset();
    loop_.Call([](Turn&) { return absl::OkStatus(); }).IgnoreError();
  }
  return absl::OkStatus();
}

// Adds what history knows of the job, and notes the results that must not be taken.
absl::Status Preparer::Look(Prepared::Work& work, Batch& batch) const {
  const records::ExecutionPlan& plan = *work.plan;
  ASSIGN_OR_RETURN(work.profile, tools_.readers.Get(ReadProfile, plan.spec().repository(),
                                                    plan.pipeline(), plan.job()));
  if (plan.key().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const ResultSearch search, SearchResults(tools_, blobs_, logs_, plan));
  if (!search.damaged.empty()) work.miss_reason = kDamagedResult;
  batch.damaged.insert(batch.damaged.end(), search.damaged.begin(), search.damaged.end());
  return absl::OkStatus();
}

void Preparer::Answer(RunId id, const std::shared_ptr<Desk>& desk, Batch batch) {
  Pins pins = desk->planner == nullptr ? Pins() : desk->planner->TakeFreshPins();
  loop_.Post([this, id, desk, batch = std::move(batch),
              pins = std::move(pins)](Turn& turn) mutable -> absl::Status {
    const auto current = desks_.find(id);
    if (current == desks_.end() || current->second != desk) return absl::OkStatus();
    RETURN_IF_ERROR(AddPins(turn.database, id, pins));
    for (const ExecutionId result : batch.damaged) {
      RETURN_IF_ERROR(DropResult(turn.database, result));
    }
    for (Prepared& prepared : batch.answers) {
      RETURN_IF_ERROR(AddResult(turn.database, prepared));
      turn.scheduler.OnPrepared(prepared, turn.now);
    }
    return absl::OkStatus();
  });
}

}  // namespace buildml::server
