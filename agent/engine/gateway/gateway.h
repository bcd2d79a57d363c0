// The socket through which a job starts containers of its own.

#ifndef AGENT_ENGINE_GATEWAY_GATEWAY_H_
#define AGENT_ENGINE_GATEWAY_GATEWAY_H_

#include <optional>

#include "absl/status/statusor.h"
#include "agent/engine/gateway/requests.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// What a Gateway listens on and relays to. A socket's path must be short, so both may be relative
// to the working folder.
struct GatewayPlan {
  // The socket to create. Anyone who can reach its folder may connect.
  Path socket;
  Path engine_socket;
  // If set, a command that serves `engine_socket`, and runs for as long as the gateway does.
  std::optional<Command> engine_service;
  GatewayRules rules;
};

// A process that relays a job's requests to the engine, and labels what they make. It is no
// descendant of the process that opened it, so signals for the job spare it, but it ends when that
// process does. Until then it keeps the descriptors that it inherited open.
class Gateway {
 public:
  // Starts the gateway. It forks, so the calling process must have one thread, and must not be
  // adopting orphans yet.
  static absl::StatusOr<Gateway> Open(const GatewayPlan& plan);

  // Returns when the gateway has ended, after which nothing more is made through it.
  void Close();

 private:
  explicit Gateway(Fd line) : line_(std::move(line)) {}

  // A socket to the gateway's process, which exits when the socket is closed.
  Fd line_;
};

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_GATEWAY_GATEWAY_H_
