// Tokens on the HTTP port.

#ifndef SERVER_ACCESS_AUTH_ROUTES_H_
#define SERVER_ACCESS_AUTH_ROUTES_H_

#include <optional>

#include "common/http_server/route.h"
#include "server/access/auth/access.h"

namespace buildml::server {

// An HttpRoute::screen for figures about the whole server. It lets in the tokens that see every
// repository. Loopback is no exception, since a proxy or a tunnel makes any caller look local.
std::optional<HttpReply> ScreenMonitoring(const Access& access, const HttpRequest& request);

// Wraps `read` so that it fails once the caller's token is revoked or expires. `access` must
// outlive the result.
BodyReader WhileTokenLasts(const Access& access, Caller caller, BodyReader read);

}  // namespace buildml::server

#endif  // SERVER_ACCESS_AUTH_ROUTES_H_
