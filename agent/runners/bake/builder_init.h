// The first process in a builder's container.

#ifndef AGENT_RUNNERS_BAKE_BUILDER_INIT_H_
#define AGENT_RUNNERS_BAKE_BUILDER_INIT_H_

namespace buildml::agent {

// The argument with which the agent's program must call InitBuilder.
inline constexpr char kInitBuilderCommand[] = "init-builder";
// Where the builder finds the network namespace of its supervisor.
inline constexpr char kHostNetworkMount[] = "/host-network";

// Sets up the container's cgroups and network, and becomes the Docker daemon. Each line of standard
// input lists the host's addresses, and the daemon stops at the end of it. Returns only on failure,
// with an exit status.
int InitBuilder();

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_BAKE_BUILDER_INIT_H_
