#include "server/storage/db/schedules.h"

#include "absl/strings/str_cat.h"
#include "server/storage/db/database.h"

namespace buildml::server {
namespace {

absl::StatusOr<std::set<ScheduleRow>> ReadScheduleRows(Database& database,
                                                       absl::string_view condition,
                                                       SqlValues values) {
  std::set<ScheduleRow> rows;
  RETURN_IF_ERROR(database.Query(
      absl::StrCat("SELECT repository, pipeline, cron, branch FROM schedules WHERE ", condition),
      values, [&rows](const Row& row) {
        rows.insert({row.Text(0), row.Text(1), row.Text(2), row.Text(3)});
        return absl::OkStatus();
      }));
  return rows;
}

}  // namespace

absl::StatusOr<absl::Time> NextScheduleTime(Database& database) {
  ASSIGN_OR_RETURN(const int64_t due, database.Int("SELECT min(due) FROM schedules"));
  return due == 0 ? absl::InfiniteFuture() : absl::FromUnixMicros(due);
}

absl::StatusOr<std::set<ScheduleRow>> SchedulesOfRepo(Database& database,
                                                      const std::string& repository) {
  return ReadScheduleRows(database, "repository = ?", {repository});
}

absl::StatusOr<std::set<ScheduleRow>> DueSchedules(Database& database, absl::Time now) {
  return ReadScheduleRows(database, "due <= ?", {absl::ToUnixMicros(now)});
}

absl::Status SaveSchedule(Database& database, const ScheduleRow& row, absl::Time due) {
  return database.Execute(
      "INSERT OR REPLACE INTO schedules VALUES (?, ?, ?, ?, ?)",
      {row.repository, row.pipeline, row.cron, row.branch, absl::ToUnixMicros(due)});
}

absl::Status DeleteSchedule(Database& database, const ScheduleRow& row) {
  return database.Execute(
      "DELETE FROM schedules WHERE repository = ? AND pipeline = ? AND cron = ? AND branch = ?",
      {row.repository, row.pipeline, row.cron, row.branch});
}

}  // namespace buildml::server
