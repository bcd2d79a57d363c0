// The parts of serving a request that need no socket.

#ifndef COMMON_HTTP_SERVER_WIRE_H_
#define COMMON_HTTP_SERVER_WIRE_H_

#include <string>

#include "common/http_server/route.h"

namespace buildml::server {

// Fills in the request's path and query from `target`, and finds its route. Without one it gives
// null, and sets `refusal`.
const HttpRoute* Dispatch(const HttpRoutes& routes, absl::string_view target, HttpRequest& request,
                          HttpReply& refusal);

HttpReply TooLarge(const HttpRoute& route);

// The status line and the header. A reply whose header cannot be sent is replaced by an error.
std::string RenderHead(HttpReply& reply, bool keep_alive);

}  // namespace buildml::server

#endif  // COMMON_HTTP_SERVER_WIRE_H_
