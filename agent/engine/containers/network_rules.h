// The nftables rules that keep an untrusted container from its host and from link-local addresses.

#ifndef AGENT_ENGINE_CONTAINERS_NETWORK_RULES_H_
#define AGENT_ENGINE_CONTAINERS_NETWORK_RULES_H_

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace buildml::agent {

// An IPv4 or IPv6 network, or one address.
struct Subnet {
  // Parses a single address.
  static std::optional<Subnet> Parse(const std::string& text);

  auto operator<=>(const Subnet&) const = default;
  bool Contains(const Subnet& other) const;
  // The subnet in the form "192.0.2.0/24".
  std::string ToString() const;

  // The address: 4 or 16 bytes, in network order.
  std::string bytes;
  size_t prefix_length = 0;
};

// A container's network, as seen from inside.
struct ContainerNetwork {
  // `text` is its /etc/resolv.conf, /proc/net/route and /proc/net/ipv6_route, one after the other.
  static ContainerNetwork Parse(absl::string_view text);

  std::set<Subnet> name_servers;
  std::set<Subnet> gateways;
  // The subnets that the container reaches without a gateway.
  std::set<Subnet> subnets;
};

struct HostNetwork {
  std::set<Subnet> addresses;
  // The TCP ports on `addresses` that the container may still reach.
  std::vector<int> open_ports;
  // Whether the engine is rootless, and so may give the host's loopback an address inside the
  // container.
  bool rootless = false;
};

// The addresses of this process's network namespace.
absl::StatusOr<std::set<Subnet>> HostAddresses();

// Commands for `nft`, on one line, to run in the container's network namespace. They replace what
// an earlier call gave, in one transaction.
std::string NetworkRules(const ContainerNetwork& container, const HostNetwork& host);

}  // namespace buildml::agent

#endif  // AGENT_ENGINE_CONTAINERS_NETWORK_RULES_H_
