#include "server/loop/persistent_scheduler.h"

#include <set>
#include <string>

#include "common/api/terms.h"
#include "common/base/log.h"
#include "server/scheduler/pod_names.h"
#include "server/storage/db/database.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/state.h"

namespace buildml::server {
namespace {

// Drops the orders for an agent that were decided before its latest Welcome in `decided`. Orders
// are delivered by agent name after the commit, and those were meant for an earlier stream, perhaps
// of another machine.
void DropOvertakenOrders(std::vector<Changes>& decided) {
  std::set<std::string> greeted;
  for (auto changes = decided.rbegin(); changes != decided.rend(); ++changes) {
    std::erase_if(changes->orders,
                  [&](const auto& entry) { return greeted.contains(entry.first); });
    for (const auto& [agent, message] : changes->orders) {
      if (message.has_welcome()) greeted.insert(agent);
    }
  }
}

// Ends the attempt of an order that cannot be sent, as its agent would end one that it cannot set
// up. Failing the transaction instead would stop every other job too.
v1::AttachRequest ReportOfDamage(const v1::Assignment& order) {
  v1::AttachRequest message;
  v1::AttemptReport& report = *message.add_attempts();
  report.set_attempt_id(order.attempt_id());
  report.set_execution_id(order.execution_id());
  report.set_phase(v1::ATTEMPT_PHASE_ENDED);
  *report.mutable_outcome() = Failure(
      v1::FAILURE_KIND_SETUP, "the job's plan is damaged in the server's database; retry the job");
  return message;
}

}  // namespace

PersistentScheduler::PersistentScheduler(const SchedulerSettings& settings, Database& database,
                                         std::function<std::string()> new_attempt_id,
                                         RunMemory* memory)
    : settings_(settings),
      database_(database),
      new_attempt_id_(std::move(new_attempt_id)),
      memory_(memory) {}

PersistentScheduler::~PersistentScheduler() = default;

absl::Time PersistentScheduler::NextWake() const { return scheduler_->NextWake(); }

absl::Status PersistentScheduler::Load(absl::Time now) {
  RETURN_IF_ERROR(database_.GrowPageCache());
  StoredState stored;
  RETURN_IF_ERROR(database_.Transact([&]() -> absl::Status {
    ASSIGN_OR_RETURN(stored, LoadLiveState(database_, memory_, now));
    return absl::OkStatus();
  }));
  for (records::RunRecord& record : stored.cancelled) {
    LogWarning("cancelled run ", record.run().id(), ": ", record.cancel_reason());
    cancelled_.push_back(std::move(record));
  }
  scheduler_ = std::make_unique<Scheduler>(settings_, new_attempt_id_, std::move(stored), now);
  return absl::OkStatus();
}

absl::Status PersistentScheduler::Save(LoopContext& ctx, const SaveHook& saved,
                                       std::vector<Changes>& decided) {
  Changes changes = scheduler_->TakeChanges();
  if (changes.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(SaveChanges(database_, changes, ctx.now));
  ASSIGN_OR_RETURN(const auto damaged, CompleteOrders(database_, changes.orders));
  for (const records::RunRecord& record : changes.runs) {
    if (memory_ != nullptr && HasEnded(record.run().state())) {
      memory_->Close(RunId{record.run().id()});
    }
  }
  RETURN_IF_ERROR(saved(ctx, decided.emplace_back(std::move(changes))));
  if (damaged.empty()) return absl::OkStatus();
  for (const auto& [agent, order] : damaged) {
    if (!IsPodStream(agent) && scheduler_->fleet().agents().count(agent) == 0) continue;
    scheduler_->OnAgentMessage(agent, ReportOfDamage(order), ctx.now);
  }
  return Save(ctx, saved, decided);
}

absl::StatusOr<std::vector<Changes>> PersistentScheduler::Run(std::vector<Step>& steps,
                                                              absl::Time now,
                                                              const SaveHook& saved) {
  if (scheduler_ == nullptr) RETURN_IF_ERROR(Load(now));
  LoopContext ctx = {*scheduler_, database_, now};
  std::vector<Changes> decided;
  const auto save = [&] { return Save(ctx, saved, decided); };
  absl::Status committed = database_.Transact([&]() -> absl::Status {
    if (!cancelled_.empty()) {
      decided.emplace_back().runs = cancelled_;
      RETURN_IF_ERROR(saved(ctx, decided.back()));
    }
    for (Step& step : steps) {
      if (step.uses_database) RETURN_IF_ERROR(save());
      step.status = step.event(ctx);
    }
    scheduler_->Advance(now);
    return save();
  });
  if (!committed.ok()) {
    scheduler_.reset();
    return committed;
  }
  cancelled_.clear();
  DropOvertakenOrders(decided);
  return decided;
}

}  // namespace buildml::server
