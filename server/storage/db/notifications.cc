#include "server/storage/db/notifications.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/api/times.h"
#include "server/storage/db/database.h"

namespace buildml::server {

absl::Status QueueNotification(Database& database, const std::string& receiver,
                               const v1::Notification& notification, absl::Time now) {
  const v1::Run& run = notification.run();
  return database.Execute(
      "INSERT OR IGNORE INTO notifications (receiver, message_id, subject, record, queued, due) "
      "VALUES (?1, ?2, ?3, ?4, ?5, ?5)",
      {receiver, notification.id(),
       absl::StrCat(run.repository(), " ", run.ref(), " ", run.pipeline()),
       Blob{notification.SerializeAsString()}, absl::ToUnixMicros(now)});
}

absl::StatusOr<std::optional<QueuedNotification>> NextNotification(Database& database,
                                                                   const std::string& receiver) {
  std::optional<QueuedNotification> next;
  RETURN_IF_ERROR(database.Query(
      "SELECT id, record, queued, due, tries FROM notifications WHERE id IN "
      "(SELECT min(id) FROM notifications INDEXED BY notifications_unsent "
      "WHERE receiver = ? AND due IS NOT NULL GROUP BY subject) ORDER BY due, id LIMIT 1",
      {receiver}, [&next](const Row& row) -> absl::Status {
        ASSIGN_OR_RETURN(v1::Notification notification, row.Parse<v1::Notification>(1));
        next = QueuedNotification{row.Int(0), std::move(notification),
                                  absl::FromUnixMicros(row.Int(2)),
                                  absl::FromUnixMicros(row.Int(3)), row.Int(4)};
        return absl::OkStatus();
      }));
  return next;
}

absl::Status RecordNotificationTry(Database& database, int64_t row, const std::string& error,
                                   std::optional<absl::Time> retry, absl::Time now) {
  return database.Execute(
      "UPDATE notifications SET tries = tries + 1, tried = ?, error = ?, due = nullif(?, 0) "
      "WHERE id = ?",
      {absl::ToUnixMicros(now), error, absl::ToUnixMicros(retry.value_or(absl::UnixEpoch())), row});
}

absl::Status ResumeNotifications(Database& database, const std::vector<std::string>& receivers,
                                 absl::Time now) {
  ASSIGN_OR_RETURN(
      const std::vector<std::string> waiting,
      database.Texts("SELECT DISTINCT receiver FROM notifications WHERE due IS NOT NULL"));
  for (const std::string& name : waiting) {
    if (std::ranges::find(receivers, name) != receivers.end()) continue;
    RETURN_IF_ERROR(database.Execute("DELETE FROM notifications WHERE receiver = ?", {name}));
  }
  return database.Execute("UPDATE notifications SET due = ?1 WHERE due > ?1",
                          {absl::ToUnixMicros(now)});
}

absl::StatusOr<bool> PruneNotifications(Database& database, absl::Time limit) {
  // Times rise with ids, so only the first rows are read.
  RETURN_IF_ERROR(
      database.Execute("DELETE FROM notifications WHERE queued < ? AND id IN "
                       "(SELECT id FROM notifications WHERE due IS NULL ORDER BY id LIMIT 200)",
                       {absl::ToUnixMicros(limit)}));
  return database.changes() > 0;
}

absl::StatusOr<v1::Receiver> ReadReceiverState(Database& database, const std::string& name) {
  v1::Receiver receiver;
  receiver.set_name(name);
  RETURN_IF_ERROR(database.Query(
      "SELECT count(due), count(*) FILTER (WHERE due IS NULL AND error != ''), "
      "max(tried) FILTER (WHERE due IS NULL AND error = ''), "
      "(SELECT error FROM notifications WHERE receiver = ?1 ORDER BY tried DESC, id DESC LIMIT 1) "
      "FROM notifications WHERE receiver = ?1",
      {name}, [&receiver](const Row& row) {
        receiver.set_unsent(row.Int(0));
        receiver.set_dropped(row.Int(1));
        if (!row.IsNull(2)) {
          *receiver.mutable_last_sent_time() = ToProto(absl::FromUnixMicros(row.Int(2)));
        }
        if (!row.IsNull(3)) receiver.set_error(row.Text(3));
        return absl::OkStatus();
      }));
  return receiver;
}

absl::StatusOr<NotificationBacklog> ReadNotificationBacklog(Database& database, absl::Time now) {
  NotificationBacklog backlog;
  RETURN_IF_ERROR(database.Query(
      "SELECT count(due), min(queued) FILTER (WHERE due IS NOT NULL), "
      "count(*) FILTER (WHERE due IS NULL AND error != '' AND tried > ?) FROM notifications",
      {absl::ToUnixMicros(now - absl::Hours(24))}, [&](const Row& row) {
        backlog.unsent = row.Int(0);
        if (!row.IsNull(1)) backlog.age = now - absl::FromUnixMicros(row.Int(1));
        backlog.dropped = row.Int(2);
        return absl::OkStatus();
      }));
  return backlog;
}

absl::Status MarkFailing(Database& database, const v1::Run& run, const std::string& variant) {
  return database.Execute(
      "INSERT INTO failing_pipelines VALUES (?1, ?2, ?3, ?4, ?5, ?6) "
      "ON CONFLICT DO UPDATE SET started = max(started, ?6)",
      {run.repository(), run.pipeline(), run.ref(), run.event(), variant,
       absl::ToUnixMicros(FromProto(run.create_time()))});
}

absl::StatusOr<bool> ClearFailing(Database& database, const v1::Run& run,
                                  const std::string& variant) {
  RETURN_IF_ERROR(database.Execute(
      "DELETE FROM failing_pipelines WHERE repository = ? AND pipeline = ? AND ref = ? "
      "AND event = ? AND variant IN (?, '') AND started <= ?",
      {run.repository(), run.pipeline(), run.ref(), run.event(), variant,
       absl::ToUnixMicros(FromProto(run.create_time()))}));
  return database.changes() > 0;
}

}  // namespace buildml::server
