// The read-only pages of runs, jobs and agents.

#ifndef SERVER_WEB_ROUTES_H_
#define SERVER_WEB_ROUTES_H_

#include "server/access/access.h"
#include "server/http/route.h"

namespace buildml::server::web {

// `core` and `access` must outlive the routes.
void AddRoutes(Core& core, const Access& access, HttpRoutes& routes);

}  // namespace buildml::server::web

#endif  // SERVER_WEB_ROUTES_H_
