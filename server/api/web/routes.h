// The read-only pages of runs, jobs and agents.

#ifndef SERVER_API_WEB_ROUTES_H_
#define SERVER_API_WEB_ROUTES_H_

#include "common/http_server/route.h"
#include "server/access/auth/access.h"

namespace buildml::server::web {

// `core` and `access` must outlive the routes.
void AddRoutes(Core& core, const Access& access, HttpRoutes& routes);

}  // namespace buildml::server::web

#endif  // SERVER_API_WEB_ROUTES_H_
