// The gRPC listener.

#ifndef SERVER_API_GRPC_RPC_SERVER_H_
#define SERVER_API_GRPC_RPC_SERVER_H_

#include <memory>
#include <string>

#include "server/access/auth/access.h"
#include "server/access/auth/tls.h"
#include "server/access/limits/rate_limits.h"
#include "server/api/grpc/service_registry.h"

namespace buildml::server {

// Serves until it is destroyed. Stop the loop first, so that open streams end by themselves.
class RpcServer {
 public:
  // With an empty certificate it speaks no TLS, and on loopback only.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const std::string& ip, int port,
                                                          const Certificate& certificate,
                                                          Access& access, RateLimits& limits,
                                                          ServiceRegistry services);
  ~RpcServer();

  int port() const { return port_; }

 private:
  struct Parts;
  explicit RpcServer(RateLimits& limits);

  std::unique_ptr<Parts> parts_;
  int port_ = 0;
};

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_RPC_SERVER_H_
