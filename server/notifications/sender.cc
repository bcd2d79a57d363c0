#include "server/notifications/sender.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/notifications/reports.h"
#include "server/storage/db/notifications.h"

namespace buildml::server {
namespace {

std::vector<std::string> NamesOf(const Receivers& receivers) {
  std::vector<std::string> names;
  names.reserve(receivers.size());
  for (const Receiver& receiver : receivers) names.push_back(receiver.name);
  return names;
}

}  // namespace

NotificationSender::Line::Line(const Receiver& receiver, Notifier& notifier)
    : receiver(receiver), worker(notifier, {kNotificationsTopic}) {}

NotificationSender::NotificationSender(Readers& readers, Loop& loop, Notifier& notifier,
                                       const Receivers& receivers, std::string public_url)
    : readers_(readers), loop_(loop), public_url_(std::move(public_url)) {
  // The settings may have been mended, so nothing waits out an earlier back-off.
  loop_.Post([names = NamesOf(receivers)](
                 LoopContext& ctx) { return ResumeNotifications(ctx.database, names, ctx.now); },
             [&notifier](const absl::Status&) { notifier.Notify(kNotificationsTopic); });
  for (const Receiver& receiver : receivers) {
    Line& line = lines_.emplace_back(receiver, notifier);
    line.worker.Start("send notifications to " + receiver.name,
                      [this, &line] { return SendNext(line); });
  }
}

absl::Status NotificationSender::RecordTry(Line& line) {
  if (!line.unrecorded) return absl::OkStatus();
  RETURN_IF_ERROR(loop_.Call([&line](LoopContext& ctx) {
    return RecordNotificationTry(ctx.database, *line.unrecorded, line.verdict.error,
                                 line.verdict.retry, ctx.now);
  }));
  line.unrecorded.reset();
  return absl::OkStatus();
}

absl::StatusOr<absl::Time> NotificationSender::SendNext(Line& line) {
  RETURN_IF_ERROR(RecordTry(line));
  ASSIGN_OR_RETURN(const std::optional<QueuedNotification> next,
                   readers_.Get(NextNotification, line.receiver.name));
  if (!next) return absl::InfiniteFuture();
  const absl::Time due = std::max(next->due, line.verdict.pause);
  if (due > absl::Now()) return due;
  // This covers the record of the try before, so a takeover repeats one message at most.
  RETURN_IF_ERROR(loop_.barrier().Wait([&line] { return line.worker.stopping(); }));

  const v1::Notification& notification = next->notification;
  const Receiver receiver = line.receiver.Current();
  http::Request request = NotificationRequest(receiver, notification, public_url_, absl::Now());
  request.cancelled = [&line] { return line.worker.stopping(); };
  const absl::StatusOr<http::Reply> reply = http::Fetch(request);
  if (absl::IsCancelled(reply.status())) return reply.status();
  line.verdict = JudgeNotificationReply(receiver, reply, next->failures, next->queued, absl::Now());
  line.unrecorded = next->row;
  if (!line.verdict.error.empty()) {
    LogWarning(line.verdict.retry ? "cannot yet" : "will not", " send \"",
               EnumWord(notification.type()), "\" for run ", notification.run().id(), " of ",
               notification.run().repository(), " to ", line.receiver.name, ": ",
               line.verdict.error);
  }
  RETURN_IF_ERROR(RecordTry(line));
  return absl::Now();
}

absl::StatusOr<v1::ListReceiversResponse> ListReceivers(Database& database,
                                                        const Receivers& receivers) {
  v1::ListReceiversResponse response;
  for (const Receiver& receiver : receivers) {
    v1::Receiver& listed = *response.add_receivers();
    ASSIGN_OR_RETURN(listed, ReadReceiverState(database, receiver.name));
    listed.set_format(receiver.format == Receiver::Format::kSlack ? "slack" : "webhook");
  }
  return response;
}

absl::Status SendTestNotification(const Receivers& receivers, const std::string& name,
                                  std::function<bool()> cancelled) {
  const auto receiver = std::ranges::find(receivers, name, &Receiver::name);
  if (receiver == receivers.end()) {
    return absl::NotFoundError(absl::StrCat("the server's settings have no receiver named ",
                                            Quote(name), DidYouMean(name, NamesOf(receivers))));
  }
  const absl::Time now = absl::Now();
  v1::Notification test;
  test.set_id("msg_" + RandomHex(16));
  test.set_type(v1::NOTIFICATION_TYPE_TEST);
  *test.mutable_time() = ToProto(now);
  const Receiver current = receiver->Current();
  http::Request request = NotificationRequest(current, test, "", now);
  request.cancelled = std::move(cancelled);
  const std::string error =
      JudgeNotificationReply(current, http::Fetch(request), 0, now, now).error;
  if (error.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(name, " did not take the message: ", error));
}

}  // namespace buildml::server
