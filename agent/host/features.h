// What this version of the agent can do, on a host and in a Pod alike.

#ifndef AGENT_HOST_FEATURES_H_
#define AGENT_HOST_FEATURES_H_

#include "buildml/v1/host.pb.h"

namespace buildml::agent {

// Sets the flags by which the server tells this agent from one that would ignore part of an order.
inline void AnnounceFeatures(v1::Host& host) {
  host.set_writes_exact_source(true);
  host.set_caches_compiles(true);
  host.set_asks_for_logins(true);
  host.set_runs_steps(true);
  host.set_serves_id_tokens(true);
  host.set_sets_kernel_options(true);
}

}  // namespace buildml::agent

#endif  // AGENT_HOST_FEATURES_H_
