// Empties the outbox of notifications into their receivers.

#ifndef SERVER_NOTIFICATIONS_SENDER_H_
#define SERVER_NOTIFICATIONS_SENDER_H_

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "server/loop/background_worker.h"
#include "server/loop/loop.h"
#include "server/notifications/calls.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Sends queued notifications while it lives. Each receiver has a thread of its own, so one that
// does not answer delays no other. The loop must have started, and `receivers` must outlive this
// object.
class NotificationSender {
 public:
  NotificationSender(Readers& readers, Loop& loop, Notifier& notifier, const Receivers& receivers,
                     std::string public_url);

 private:
  // The state of one receiver, which only its worker's thread uses.
  struct Line {
    Line(const Receiver& receiver, Notifier& notifier);

    const Receiver& receiver;
    // The verdict on the latest try.
    NotificationVerdict verdict;
    // The row of that try until the verdict is stored, so that a full disk does not have it
    // repeated.
    std::optional<int64_t> unrecorded;
    BackgroundWorker worker;
  };

  // Returns the time at which it is next due.
  absl::StatusOr<absl::Time> SendNext(Line& line);
  absl::Status RecordTry(Line& line);

  Readers& readers_;
  Loop& loop_;
  const std::string public_url_;
  std::list<Line> lines_;
};

// These two functions implement NotificationService, and have its errors.
absl::StatusOr<v1::ListReceiversResponse> ListReceivers(Database& database,
                                                        const Receivers& receivers);
absl::Status SendTestNotification(const Receivers& receivers, const std::string& name,
                                  std::function<bool()> cancelled);

}  // namespace buildml::server

#endif  // SERVER_NOTIFICATIONS_SENDER_H_
