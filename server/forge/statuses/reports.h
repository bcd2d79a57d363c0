// Turning runs and deliveries into commit statuses. They are queued in the transaction that makes
// them true, so none is lost.

#ifndef SERVER_FORGE_STATUSES_REPORTS_H_
#define SERVER_FORGE_STATUSES_REPORTS_H_

#include <string>

#include "buildml/v1/runs.pb.h"
#include "buildml/v1/triggers.pb.h"
#include "server/loop/loop_context.h"
#include "server/loop/notifier.h"

namespace buildml::server {

// To be notified once a status has been queued and committed.
inline constexpr char kOutboxTopic[] = "status outbox";

// Queues the status of each run that a delivery started, whenever that changes.
LoopObserver StatusObserver(Notifier& notifier);

// The name of a pipeline's status, less its event, when the pipeline chooses none. It comes from
// the file's path, since a broken file has no `name`.
std::string DefaultStatusName(const std::string& pipeline);

// The fields that a run of the delivery would have, but for its pipeline.
v1::Run RunOfDelivery(const v1::Delivery& delivery);

// Queues the status of a pipeline that has no run. `run` has the fields that one would have had,
// and a `reason`. Its state is FAILED if it could not start, SUCCEEDED if it was skipped, or
// WAITING if it lacks a label.
absl::Status ReportUnstarted(Database& database, const v1::Run& run, absl::Time now);

// Queues the status of the delivery itself, which stands in for those of pipelines that cannot be
// read. SUCCEEDED and CANCELLED are queued only to replace an earlier status of that name.
absl::Status ReportDelivery(Database& database, const v1::Delivery& delivery, v1::StatusState state,
                            absl::Time now);

// The runs of a ref that was deleted or closed stop counting towards statuses that it shared.
absl::Status ForgetStatusesOfRef(Database& database, const std::string& repository,
                                 const std::string& ref, absl::Time now);

}  // namespace buildml::server

#endif  // SERVER_FORGE_STATUSES_REPORTS_H_
