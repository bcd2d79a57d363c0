// Passing one of a job's connections on to the engine.

#ifndef AGENT_ENGINE_GATEWAY_RELAY_H_
#define AGENT_ENGINE_GATEWAY_RELAY_H_

#include "agent/engine/gateway/pending_creations.h"
#include "agent/engine/gateway/requests.h"

namespace buildml::agent {

// Relays between two connected sockets until the engine's ends. Requests are changed as `rules`
// say; replies, and the streams of "attach" and "exec", pass as they are. A request for which
// IsCreation holds counts in `creations` until it is answered, even if the client has gone. Once
// `creations` is closed, such a request ends the connection.
void Relay(int client, int engine, const GatewayRules& rules, PendingCreations& creations);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_GATEWAY_RELAY_H_
