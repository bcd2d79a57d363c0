// The calling side of the API.

#ifndef COMMON_RPC_CONNECTION_H_
#define COMMON_RPC_CONNECTION_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/base/file.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace buildml::rpc {

// The token in `path`, without white space around it.
absl::StatusOr<std::string> ReadTokenFile(const Path& path);

// A channel that reconnects by itself, and the token for its calls. Thread-safe; copies share
// the channel.
class Connection {
 public:
  // Checks the address and the token's form; nothing is sent yet.
  static absl::StatusOr<Connection> Open(const std::string& address, const std::string& token);

  const std::string& address() const { return address_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  // A context for one call, with the token.
  std::unique_ptr<grpc::ClientContext> NewContext(
      absl::Duration timeout = absl::InfiniteDuration()) const;

 private:
  Connection() = default;

  std::string address_;
  std::string token_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace buildml::rpc

#endif  // COMMON_RPC_CONNECTION_H_
