// The gRPC listener.

#ifndef SERVER_RPC_RPC_SERVER_H_
#define SERVER_RPC_RPC_SERVER_H_

#include <memory>
#include <string>

#include "server/control/core.h"
#include "server/rpc/tokens.h"

namespace buildml::server {

// Serves until it is destroyed. Stop the core first, so that open streams end by themselves.
class RpcServer {
 public:
  // `address` is "HOST:PORT" on loopback.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const std::string& address, Core& core,
                                                          Tokens tokens);
  ~RpcServer();

  int port() const { return port_; }

 private:
  struct Parts;
  RpcServer();

  std::unique_ptr<Parts> parts_;
  int port_ = 0;
};

}  // namespace buildml::server

#endif  // SERVER_RPC_RPC_SERVER_H_
