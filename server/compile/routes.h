// The compiler cache on the HTTP port: sccache's WebDAV, ccache's HTTP and Bazel's HTTP cache.

#ifndef SERVER_COMPILE_ROUTES_H_
#define SERVER_COMPILE_ROUTES_H_

#include "common/http_server/route.h"
#include "server/access/auth/access.h"
#include "server/compile/attempt_access.h"
#include "server/compile/entered_attempts.h"
#include "server/compile/store.h"

namespace buildml::server::compile {

// The parts must outlive the routes.
void AddRoutes(Store& store, const AttemptAccess& attempts, const EnteredAttempts& entered,
               const Access& access, HttpRoutes& routes);

}  // namespace buildml::server::compile

#endif  // SERVER_COMPILE_ROUTES_H_
