// Every owner's limits beside what it uses, for the API and the metrics.

#ifndef SERVER_MAINTENANCE_QUOTA_REPORT_H_
#define SERVER_MAINTENANCE_QUOTA_REPORT_H_

#include <map>
#include <optional>

#include "server/loop/loop.h"
#include "server/scheduler/quotas.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// The three defaults and each owner that has a limit of its own or uses anything, or else `only`.
absl::StatusOr<std::map<OwnerId, v1::Quota>> ReportQuotas(
    Readers& readers, Loop& loop, const std::optional<OwnerId>& only = std::nullopt);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_QUOTA_REPORT_H_
