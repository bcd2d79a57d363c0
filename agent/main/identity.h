// The agent's own token, for which it trades a join token.

#ifndef AGENT_MAIN_IDENTITY_H_
#define AGENT_MAIN_IDENTITY_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/main/state_folder.h"
#include "common/rpc/connection.h"

namespace buildml::agent {

struct JoinOptions {
  // The address as rpc::Connection::Open takes it, so it may pin the server's certificate.
  std::string server;
  std::string name;
  // Gives the join token. It is asked only if the server does not know the agent.
  std::function<absl::StatusOr<std::string>()> join_token;
  // How long to keep trying while the server is unreachable or the name is another agent's.
  absl::Duration patience = absl::InfiniteDuration();
};

// A connection with the agent's own token, which is kept in `state`. It joins first if the agent
// never has, or has been removed or renamed since; an agent that has joined does not wait for an
// unreachable server.
//
// kUnauthenticated, kPermissionDenied: the server refused the join token.
// kCancelled: SIGINT or SIGTERM came while the process held them.
absl::StatusOr<rpc::Connection> ConnectAsAgent(const StateFolder& state,
                                               const JoinOptions& options);

// The two halves of that, for an agent that keeps its identity elsewhere.

// A connection with `token`, unless the server says that it is not this agent's: kUnauthenticated.
absl::StatusOr<rpc::Connection> ConnectIfKnown(const std::string& token,
                                               const JoinOptions& options);
// Has the server take `token` as this agent's. It may be repeated.
absl::Status JoinWith(const std::string& instance_id, const std::string& token,
                      const JoinOptions& options);

}  // namespace buildml::agent

#endif  // AGENT_MAIN_IDENTITY_H_
