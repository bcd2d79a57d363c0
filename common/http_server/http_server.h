// The HTTP/1.1 listener. Whatever its callers send, and however slowly, its memory is bounded.

#ifndef COMMON_HTTP_SERVER_HTTP_SERVER_H_
#define COMMON_HTTP_SERVER_HTTP_SERVER_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/http_server/connection_shares.h"
#include "common/http_server/route.h"

namespace buildml::server {

struct HttpOptions {
  // An IP address, and a port or zero for any that is free.
  std::string host;
  int port = 0;
  // A socket that already listens there, from HandOver, which the server is to own. -1: none.
  int socket = -1;
  // When true, a request for any path but those of the first routes waits for SetRoutes.
  bool awaits_routes = false;
  // A PEM certificate chain and its key. Empty: no TLS.
  std::string certificate;
  std::string key;
  // The longest wait for a request's header or for more of its body. It is also the grace period
  // before a body must keep up the slowest rate allowed.
  absl::Duration patience = absl::Seconds(5);
  // When set, is told how long each route took to have a reply ready. It must not block.
  std::function<void(const HttpRoute&, unsigned status, absl::Duration)> observe;
  ConnectionLimits connections;

  // The hooks below are optional, and must not block. `network` is as in PeerAddress.

  // Sees each connection before anything is read from it. Its error is the only reply.
  std::function<absl::Status(const std::string& network)> admit;
  // Is told of each connection that was refused for `connections`.
  std::function<void(const std::string& network)> on_crowded;
  // May replace a route's reply.
  std::function<void(const std::string& network, const HttpRequest&, HttpReply&)> review;
  // May delay a route's reply, by returning a function that blocks until it may be sent. That
  // function's error replaces the reply.
  std::function<std::function<absl::Status()>(const HttpRoute&)> hold;
};

// An HTTP server, which serves until it is destroyed.
class HttpServer {
 public:
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(HttpOptions options, HttpRoutes routes);
  ~HttpServer();

  int port() const { return port_; }

  // Gives a server that `awaits_routes` all of its routes, and the hooks in `options`.
  void SetRoutes(HttpOptions options, HttpRoutes routes);
  // Has new connections use another certificate. The server must speak TLS.
  absl::Status SetCertificate(const std::string& chain, const std::string& key);
  // Stops accepting, and returns the socket, on which new connections now wait for its next owner.
  // The call waits up to `patience` for the requests under way, except for transfers and pages.
  int HandOver(absl::Duration patience);

  struct Parts;

 private:
  HttpServer();

  std::unique_ptr<Parts> parts_;
  int port_ = 0;
};

}  // namespace buildml::server

#endif  // COMMON_HTTP_SERVER_HTTP_SERVER_H_
