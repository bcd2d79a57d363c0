// The socket through which a job starts containers of its own.

#ifndef AGENT_ENGINE_GATEWAY_GATEWAY_H_
#define AGENT_ENGINE_GATEWAY_GATEWAY_H_

#include <optional>

#include "absl/status/statusor.h"
#include "agent/engine/gateway/requests.h"
#include "common/base/subprocess.h"

namespace buildml::agent {

// The path of a socket must be short, so these may be relative to the working folder.
struct GatewayPlan {
  // To make, open to anyone who can reach its folder.
  Path socket;
  Path engine_socket;
  // When set, serves `engine_socket` for as long as the gateway does.
  std::optional<Command> engine_service;
  GatewayRules rules;
};

// A process that relays a job's requests to the engine, and labels what they make. It is no
// descendant of its maker, so signals for the job spare it, but it ends when its maker does. Until
// then it keeps the maker's descriptors open.
class Gateway {
 public:
  // Forks, so the process must have one thread, and must not be adopting orphans yet.
  static absl::StatusOr<Gateway> Open(const GatewayPlan& plan);

  // Returns when the gateway has ended, after which nothing more is made through it.
  void Close();

 private:
  explicit Gateway(Fd line) : line_(std::move(line)) {}

  // A socket to the process, which ends when this does.
  Fd line_;
};

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_GATEWAY_GATEWAY_H_
