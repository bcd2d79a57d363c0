// A small HTTP/1.1 server for GET and HEAD.

#ifndef SERVER_HTTP_HTTP_SERVER_H_
#define SERVER_HTTP_HTTP_SERVER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace buildml::server {

struct HttpReply {
  unsigned status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
};

// By path. Handlers run on the server's one thread.
using HttpRoutes = std::map<std::string, std::function<HttpReply()>>;

// Serves until it is destroyed.
class HttpServer {
 public:
  // `host` is an IP address.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& host, int port,
                                                           HttpRoutes routes);
  ~HttpServer();

  int port() const { return port_; }

 private:
  struct Parts;
  HttpServer();

  std::unique_ptr<Parts> parts_;
  int port_ = 0;
};

}  // namespace buildml::server

#endif  // SERVER_HTTP_HTTP_SERVER_H_
