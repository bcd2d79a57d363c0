// The calling side of the API.

#ifndef COMMON_RPC_CONNECTION_H_
#define COMMON_RPC_CONNECTION_H_

#include <memory>
#include <string>
#include <vector>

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

// Channels to a server and its standbys, which reconnect by themselves, and the token for their
// calls. Only the one that serves accepts connections. Thread-safe; copies share the channels.
class Connection {
 public:
  enum class State { kConnected, kConnecting, kUnreachable };

  // Checks the addresses, which are as for ServerAddress::ParseList, and the token's form; nothing
  // is sent yet.
  static absl::StatusOr<Connection> Open(const std::string& addresses, const std::string& token);

  // Each server's "HOST:PORT", with commas between.
  std::string addresses() const;
  // That of the server that is connected, or else all of them.
  std::string address() const;
  // The channel for the next call, so do not keep it. With several addresses and no connection, it
  // waits a moment for one.
  const std::shared_ptr<grpc::Channel>& channel() const;
  bool IsConnected() const { return FindConnected() != nullptr; }
  // Waits up to `time` for a connection. gRPC makes progress on connecting only while it is waited
  // on, so a plain sleep would add seconds to every outage.
  State Await(absl::Duration time) const;
  // A context for one call, with the token.
  std::unique_ptr<grpc::ClientContext> NewContext(
      absl::Duration timeout = absl::InfiniteDuration()) const;
  // For a channel that cannot connect: what is wrong with the server's certificate and what to do
  // about it, or nothing if the cause lies elsewhere. It asks each server, for a few seconds at
  // most.
  std::string TlsProblem() const;

 private:
  struct Route {
    ServerAddress address;
    std::shared_ptr<grpc::Channel> channel;
  };

  Connection() = default;
  const Route* FindConnected() const;

  std::vector<Route> routes_;
  std::string token_;
};

}  // namespace buildml::rpc

#endif  // COMMON_RPC_CONNECTION_H_
