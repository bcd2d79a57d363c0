// Pipelines' schedules in the database, each with the time at which it is next due.

#ifndef SERVER_STORAGE_DB_SCHEDULES_H_
#define SERVER_STORAGE_DB_SCHEDULES_H_

#include <compare>
#include <set>
#include <string>

#include "absl/time/time.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

struct ScheduleRow {
  auto operator<=>(const ScheduleRow&) const = default;

  std::string repository;
  std::string pipeline;
  std::string cron;
  std::string branch;
};

// The far future if there is no schedule.
absl::StatusOr<absl::Time> NextScheduleTime(Database& database);

absl::StatusOr<std::set<ScheduleRow>> SchedulesOfRepo(Database& database,
                                                      const std::string& repository);

absl::StatusOr<std::set<ScheduleRow>> DueSchedules(Database& database, absl::Time now);

absl::Status SaveSchedule(Database& database, const ScheduleRow& row, absl::Time due);

absl::Status DeleteSchedule(Database& database, const ScheduleRow& row);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_SCHEDULES_H_
