#include "server/loop/persistent_scheduler.h"

#include <set>
#include <string>

#include "server/storage/db/database.h"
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

}  // namespace

PersistentScheduler::PersistentScheduler(const SchedulerSettings& settings, Database& database,
                                         std::function<std::string()> new_attempt_id)
    : settings_(settings), database_(database), new_attempt_id_(std::move(new_attempt_id)) {}

PersistentScheduler::~PersistentScheduler() = default;

absl::Time PersistentScheduler::NextWake() const { return scheduler_->NextWake(); }

absl::Status PersistentScheduler::Load(absl::Time now) {
  RETURN_IF_ERROR(database_.GrowPageCache());
  return database_.Transact([&]() -> absl::Status {
    ASSIGN_OR_RETURN(StoredState stored, LoadLiveState(database_));
    scheduler_ = std::make_unique<Scheduler>(settings_, new_attempt_id_, std::move(stored), now);
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<Changes>> PersistentScheduler::Run(std::vector<Step>& steps,
                                                              absl::Time now,
                                                              const SaveHook& saved) {
  if (scheduler_ == nullptr) RETURN_IF_ERROR(Load(now));
  LoopContext ctx = {*scheduler_, database_, now};
  std::vector<Changes> decided;
  const auto save = [&]() -> absl::Status {
    Changes changes = scheduler_->TakeChanges();
    if (changes.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(SaveChanges(database_, changes, now));
    return saved(ctx, decided.emplace_back(std::move(changes)));
  };
  absl::Status committed = database_.Transact([&]() -> absl::Status {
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
  DropOvertakenOrders(decided);
  return decided;
}

}  // namespace buildml::server
