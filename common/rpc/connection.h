// The calling side of the API.

#ifndef COMMON_RPC_CONNECTION_H_
#define COMMON_RPC_CONNECTION_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/file.h"
#include "common/rpc/connection_tls.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace buildml::rpc {

// Must be called before any other use of gRPC. Also sends gRPC's own log to the program's.
void StartGrpc();

// A new random token. Its prefix lets a scanner for leaked credentials tell what it is.
std::string NewToken();

// The token in `path`, without white space around it.
absl::StatusOr<std::string> ReadTokenFile(const Path& path);

// A channel that reconnects by itself, and the token for its calls. Thread-safe; copies share
// the channel.
class Connection {
 public:
  // Checks the address, which is as for ServerAddress, and the token's form; nothing is sent yet.
  static absl::StatusOr<Connection> Open(const std::string& address, const std::string& token);

  // The server's "HOST:PORT".
  const std::string& address() const { return address_.host_port; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  // A context for one call, with the token.
  std::unique_ptr<grpc::ClientContext> NewContext(
      absl::Duration timeout = absl::InfiniteDuration()) const;
  // For a channel that cannot connect: what is wrong with the server's certificate and what to do
  // about it, or nothing if the cause lies elsewhere. It asks the server, for a few seconds at
  // most.
  std::string TlsProblem() const { return address_.ExplainRefusal(address_.ProbePin()); }

 private:
  Connection() = default;

  ServerAddress address_;
  std::string token_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace buildml::rpc

#endif  // COMMON_RPC_CONNECTION_H_
