// The read-only pages of runs, jobs and agents.

#ifndef SERVER_API_WEB_ROUTES_H_
#define SERVER_API_WEB_ROUTES_H_

#include "common/http_server/route.h"
#include "server/access/auth/access.h"
#include "server/loop/loop.h"
#include "server/plan/jobs/plan_deps.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/blobs/log_store.h"
#include "server/storage/db/readers.h"

namespace buildml::server::web {

// The parts that are given must outlive the routes.
void AddRoutes(Readers& readers, Loop& loop, const PlanDeps& deps, BlobStore& blobs, LogStore& logs,
               const Access& access, HttpRoutes& routes);

}  // namespace buildml::server::web

#endif  // SERVER_API_WEB_ROUTES_H_
