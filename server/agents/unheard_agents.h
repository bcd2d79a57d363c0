// Freeing an agent whose first message is too large to arrive.
//
// A released agent puts the outcome of every attempt that it holds into its first message. If that
// is over the transport's limit, the server sees only a stream that ends in silence, again and
// again. The agent does read what it is sent meanwhile, so it is told to forget the attempts that
// the server has given up on, and its next message is smaller.
//
// That order stops the attempts and drops their results, so it must not go to an agent that only
// has a bad network. A message that is too large leaves the connection open, as a network's fault
// does not, so only the streams of one connection count. `peer` names a stream's connection.

#ifndef SERVER_AGENTS_UNHEARD_AGENTS_H_
#define SERVER_AGENTS_UNHEARD_AGENTS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "buildml/v1/agent.pb.h"

namespace buildml::server {

// Thread-safe.
class UnheardAgents {
 public:
  // A late result is worth having, so a stream or two may break before attempts are forgotten.
  static constexpr int kSilentStreams = 3;

  // The server has ended an attempt while its agent was away.
  void OnGivenUp(const std::string& agent, const std::string& attempt_id);
  // A stream of the agent has ended without a message.
  void OnSilentStream(const std::string& agent, const std::string& peer);
  // The agent has attached, or has been removed.
  void Clear(const std::string& agent);

  // What to send on a new stream of the agent, without waiting for its first message.
  std::optional<v1::AttachResponse> OrdersFor(const std::string& agent,
                                              const std::string& peer) const;

 private:
  struct Absence {
    std::vector<std::string> given_up;
    // The connection of the last silent stream, and how many it has had in a row.
    std::string peer;
    int silent_streams = 0;
  };

  mutable absl::Mutex mutex_;
  std::map<std::string, Absence> absences_ ABSL_GUARDED_BY(mutex_);
};

// Takes out of `message` the attempts that `orders` forget, but for those that have ended. The
// scheduler would take such an attempt back as running, and never hear of it again.
void DropForgottenAttempts(const v1::AttachResponse& orders, v1::AttachRequest& message);

}  // namespace buildml::server

#endif  // SERVER_AGENTS_UNHEARD_AGENTS_H_
