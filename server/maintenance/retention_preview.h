// What retention would delete from the history, without deleting it.

#ifndef SERVER_MAINTENANCE_RETENTION_PREVIEW_H_
#define SERVER_MAINTENANCE_RETENTION_PREVIEW_H_

#include <functional>

#include "buildml/v1/admin.pb.h"
#include "server/maintenance/retention_settings.h"
#include "server/storage/db/readers.h"
#include "server/storage/git/mirrors.h"

namespace buildml::server {

// Fills in all but the server's own ages, for a pruning with `ages`.
absl::StatusOr<v1::PreviewRetentionResponse> PreviewDeletions(
    Readers& readers, Mirrors& mirrors, const HistoryAges& ages, absl::Time now,
    const std::function<bool()>& cancelled);

}  // namespace buildml::server

#endif  // SERVER_MAINTENANCE_RETENTION_PREVIEW_H_
