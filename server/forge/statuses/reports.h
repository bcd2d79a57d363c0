// Turning runs and deliveries into commit statuses. They are queued in the transaction that makes
// them true, so none is lost.

#ifndef SERVER_FORGE_STATUSES_REPORTS_H_
#define SERVER_FORGE_STATUSES_REPORTS_H_

#include <string>

#include "buildml/v1/triggers.pb.h"
#include "server/loop/loop_context.h"
#include "server/loop/notifier.h"

namespace buildml::server {

// To be notified once a status has been queued and committed.
inline constexpr char kOutboxTopic[] = "status outbox";

// Queues the status of each run that a delivery started, whenever that changes.
LoopObserver StatusObserver(Notifier& notifier);

// Queues a failed status for each pipeline of the delivery that could not start.
absl::Status ReportFailedStarts(Database& database, const v1::Delivery& delivery, absl::Time now);

// Queues the status of the delivery itself, which stands in for those of pipelines that cannot be
// read. SUCCEEDED and CANCELLED are queued only to replace an earlier status of that name.
absl::Status ReportDelivery(Database& database, const v1::Delivery& delivery, v1::StatusState state,
                            absl::Time now);

// The runs of a ref that was deleted or closed stop counting towards statuses that it shared.
absl::Status ForgetStatusesOfRef(Database& database, const std::string& repository,
                                 const std::string& ref, absl::Time now);

}  // namespace buildml::server

#endif  // SERVER_FORGE_STATUSES_REPORTS_H_
