// How a caller knows that it has reached the right server.

#ifndef COMMON_RPC_CONNECTION_TLS_H_
#define COMMON_RPC_CONNECTION_TLS_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace grpc {
class ChannelCredentials;
}  // namespace grpc

namespace buildml::rpc {

// HOST:PORT             plain on loopback; elsewhere TLS, checked against the system's authorities
// tls://HOST:PORT       TLS on loopback too
// HOST:PORT@sha256:HEX  TLS, with that one certificate and no other
struct ServerAddress {
  static absl::StatusOr<ServerAddress> Parse(const std::string& text);
  // The addresses of a server and its standbys, with commas between them. Since they share a
  // certificate, a pin on the last is that of each one that has none.
  static absl::StatusOr<std::vector<ServerAddress>> ParseList(const std::string& text);

  absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> Credentials() const;
  // Does a TLS handshake with the server and sends nothing else. Returns the pin (the SHA-256) of
  // its certificate, or an empty string if it showed none within a few seconds.
  std::string ProbePin() const;
  // A message for the user on why the certificate with the pin `shown` is refused, and what to do.
  // Empty if `shown` is empty or is this address's pin. It advises to pin `host_ports`, which are
  // this server's and its standbys'.
  std::string ExplainRefusal(const std::string& shown, const std::string& host_ports) const;

  std::string host_port;
  bool tls = false;
  // The pin of the server's certificate, as "sha256:HEX"; empty for none.
  std::string pin;
};

// "sha256:HEX" of the first certificate in `pem`. Empty if there is none.
std::string PinOf(absl::string_view pem);

}  // namespace buildml::rpc

#endif  // COMMON_RPC_CONNECTION_TLS_H_
