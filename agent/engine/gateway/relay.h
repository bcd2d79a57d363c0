// Passing one of a job's connections on to the engine.

#ifndef AGENT_ENGINE_GATEWAY_RELAY_H_
#define AGENT_ENGINE_GATEWAY_RELAY_H_

#include <shared_mutex>

#include "agent/engine/gateway/requests.h"

namespace buildml::agent {

// Relays between two connected sockets until the engine's ends. Requests are changed as `rules`
// say; replies, and the streams of "attach" and "exec", pass as they are. While a request for which
// IsCreation holds awaits its answer, `creating` is held shared, even if the client has gone.
void Relay(int client, int engine, const GatewayRules& rules, std::shared_timed_mutex& creating);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_GATEWAY_RELAY_H_
