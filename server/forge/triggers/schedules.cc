#include "server/forge/triggers/schedules.h"

#include <set>

#include "common/base/text.h"
#include "server/plan/jobs/planning_budget.h"
#include "server/storage/db/deliveries.h"
#include "server/storage/db/repos.h"
#include "server/storage/db/schedules.h"

namespace buildml::server {
namespace {

const std::string& BranchOf(const pipeline::Schedule& schedule, const v1::Repo& repo) {
  return schedule.branch.empty() ? repo.default_branch() : schedule.branch;
}

absl::Status SetNextTime(Database& database, const ScheduleRow& row, absl::Time now) {
  ASSIGN_OR_RETURN(const pipeline::Cron cron, pipeline::Cron::Parse(row.cron));
  return SaveSchedule(database, row, cron.Next(now));
}

absl::Status StoreSchedules(LoopContext& ctx, const std::string& repository,
                            const std::set<ScheduleRow>& wanted,
                            const std::set<std::string>& broken) {
  RETURN_IF_ERROR(ReadRepo(ctx.database, repository).status());
  ASSIGN_OR_RETURN(std::set<ScheduleRow> stored, SchedulesOfRepo(ctx.database, repository));
  for (const ScheduleRow& row : wanted) {
    if (stored.erase(row) == 0) RETURN_IF_ERROR(SetNextTime(ctx.database, row, ctx.now));
  }
  for (const ScheduleRow& row : stored) {
    if (broken.contains(row.pipeline)) continue;
    RETURN_IF_ERROR(DeleteSchedule(ctx.database, row));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SyncSchedules(Loop& loop, const pipeline::Limits& limits, const v1::Repo& repo,
                           const git::Repository& mirror, const std::string& commit) {
  const auto budget = NewPlanningBudget(limits, OwnerOfEvent(repo.name(), /*is_fork=*/false));
  ASSIGN_OR_RETURN(const TriggersByFile files,
                   ReadAllTriggers(mirror, commit, limits, *budget, [] { return false; }));
  std::set<ScheduleRow> wanted;
  std::set<std::string> broken;
  for (const auto& [path, triggers] : files) {
    if (absl::IsInvalidArgument(triggers.status()) || absl::IsNotFound(triggers.status())) {
      broken.insert(path);
      continue;
    }
    RETURN_IF_ERROR(triggers.status());
    for (const pipeline::Schedule& schedule : triggers->schedules) {
      wanted.insert({repo.name(), path, schedule.cron.text(), Printable(BranchOf(schedule, repo))});
    }
  }
  return loop.Call(
      [&](LoopContext& ctx) { return StoreSchedules(ctx, repo.name(), wanted, broken); });
}

absl::Status FireSchedules(Database& database, absl::Time now) {
  ASSIGN_OR_RETURN(const std::set<ScheduleRow> due, DueSchedules(database, now));
  for (const ScheduleRow& row : due) {
    RETURN_IF_ERROR(SetNextTime(database, row, now));
    v1::Event event;
    event.set_kind(v1::EVENT_KIND_SCHEDULE);
    event.set_ref("refs/heads/" + row.branch);
    event.set_pipeline(row.pipeline);
    (*event.mutable_values())["cron"] = row.cron;
    v1::Delivery delivery =
        PendingDelivery(row.repository, v1::DELIVERY_SOURCE_SCHEDULE, std::move(event));
    RETURN_IF_ERROR(AddDelivery(database, "", now, delivery));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<pipeline::Schedule>> SchedulesOfEvent(const git::Repository& mirror,
                                                                 const v1::Repo& repo,
                                                                 const v1::Event& event,
                                                                 const pipeline::Limits& limits) {
  ASSIGN_OR_RETURN(const std::string tip, TipOfBranch(mirror, repo.default_branch()));
  if (tip.empty()) return std::vector<pipeline::Schedule>();
  absl::StatusOr<pipeline::Triggers> triggers =
      ReadPipelineTriggers(mirror, tip, event.pipeline(), limits);
  if (absl::IsNotFound(triggers.status())) return std::vector<pipeline::Schedule>();
  RETURN_IF_ERROR(triggers.status());
  std::erase_if(triggers->schedules, [&](const pipeline::Schedule& schedule) {
    return schedule.cron.text() != event.values().at("cron") ||
           "refs/heads/" + BranchOf(schedule, repo) != event.ref();
  });
  return std::move(triggers->schedules);
}

}  // namespace buildml::server
