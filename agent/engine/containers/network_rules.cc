#include "agent/engine/containers/network_rules.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/digest.h"
#include "common/base/status.h"

namespace buildml::agent {
namespace {

constexpr const char* kAlwaysRefused[] = {
    // Link-local, where most clouds have their metadata services.
    "ip daddr 169.254.0.0/16", "ip6 daddr fe80::/10",
    // The metadata services that are elsewhere: Alibaba, Azure, AWS, Google, Oracle, Akamai and
    // Scaleway.
    "ip daddr 100.100.100.200", "ip daddr 168.63.129.16", "ip6 daddr fd00:ec2::/32",
    "ip6 daddr fd20:ce::254", "ip6 daddr fd00:c1::a9fe:a9fe", "ip6 daddr fd00:a9fe:a9fe::1",
    "ip6 daddr fd00:42::42",
    // Multicast and broadcast, which the host hears too.
    "ip daddr 224.0.0.0/3", "ip6 daddr ff00::/8",
    // Loopback, unspecified and IPv4-in-IPv6 addresses, which a user-mode network stack would pass
    // to the host.
    "ip daddr 0.0.0.0/8", "ip daddr 127.0.0.0/8", "ip6 daddr ::/96", "ip6 daddr ::ffff:0:0/96"};

// The addresses that slirp4netns gives the host's loopback, where it is allowed to.
constexpr const char* kRootlessRefused[] = {"ip daddr 10.0.2.2", "ip6 daddr fd00::2"};

template <typename Address>
Subnet OneAddress(const Address& address) {
  return {std::string(reinterpret_cast<const char*>(&address), sizeof address), 8 * sizeof address};
}

bool IsIpv4(const Subnet& subnet) { return subnet.bytes.size() == sizeof(in_addr); }

std::string Destination(const Subnet& subnet) {
  return absl::StrCat(IsIpv4(subnet) ? "ip" : "ip6", " daddr ", subnet.ToString());
}

void AddRoute(const Subnet& destination, const Subnet& gateway, ContainerNetwork& network) {
  if (gateway.bytes.find_first_not_of('\0') != std::string::npos) {
    network.gateways.insert(gateway);
  } else if (destination.prefix_length > 0) {
    network.subnets.insert(destination);
  }
}

// Reads a line of /proc/net/route: "Iface Destination Gateway Flags RefCnt Use Metric Mask …". An
// address is printed as the number that its bytes make in this machine's order.
void ReadIpv4Route(const std::vector<std::string>& words, ContainerNetwork& network) {
  uint32_t destination = 0;
  uint32_t gateway = 0;
  uint32_t mask = 0;
  if (!absl::SimpleHexAtoi(words[1], &destination) || !absl::SimpleHexAtoi(words[2], &gateway) ||
      !absl::SimpleHexAtoi(words[7], &mask)) {
    return;
  }
  Subnet subnet = OneAddress(destination);
  subnet.prefix_length = std::popcount(mask);
  AddRoute(subnet, OneAddress(gateway), network);
}

// Reads a line of /proc/net/ipv6_route: "Destination Length Source Length Gateway …".
void ReadIpv6Route(const std::vector<std::string>& words, ContainerNetwork& network) {
  uint32_t length = 0;
  if (!IsHex(words[0], 32) || !IsHex(words[4], 32) || !absl::SimpleHexAtoi(words[1], &length) ||
      length > 128) {
    return;
  }
  AddRoute({absl::HexStringToBytes(words[0]), length}, {absl::HexStringToBytes(words[4]), 128},
           network);
}

// Whether `subnet` is the engine's private one, in which the host is at most the gateway. With
// pasta or macvlan the container is instead on the host's own network, whose other machines are
// ordinary outside hosts.
bool IsEnginesOwn(const Subnet& subnet, const ContainerNetwork& container,
                  const HostNetwork& host) {
  return std::ranges::none_of(host.addresses, [&](const Subnet& address) {
    return subnet.Contains(address) && !container.gateways.contains(address);
  });
}

}  // namespace

std::optional<Subnet> Subnet::Parse(const std::string& text) {
  if (in_addr four = {}; inet_pton(AF_INET, text.c_str(), &four) == 1) return OneAddress(four);
  if (in6_addr six = {}; inet_pton(AF_INET6, text.c_str(), &six) == 1) return OneAddress(six);
  return std::nullopt;
}

bool Subnet::Contains(const Subnet& other) const {
  if (bytes.size() != other.bytes.size() || prefix_length > other.prefix_length) return false;
  for (size_t bit = 0; bit < prefix_length; ++bit) {
    if (((bytes[bit / 8] ^ other.bytes[bit / 8]) & (0x80 >> (bit % 8))) != 0) return false;
  }
  return true;
}

std::string Subnet::ToString() const {
  std::array<char, INET6_ADDRSTRLEN> text = {};
  inet_ntop(IsIpv4(*this) ? AF_INET : AF_INET6, bytes.data(), text.data(), text.size());
  return absl::StrCat(text.data(), "/", prefix_length);
}

ContainerNetwork ContainerNetwork::Parse(absl::string_view text) {
  constexpr size_t kIpv4RouteWords = 11;
  constexpr size_t kIpv6RouteWords = 10;
  ContainerNetwork network;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.size() >= 2 && words[0] == "nameserver") {
      const auto server = Subnet::Parse(words[1].substr(0, words[1].find('%')));
      if (server) network.name_servers.insert(*server);
    } else if (words.size() == kIpv4RouteWords) {
      ReadIpv4Route(words, network);
    } else if (words.size() == kIpv6RouteWords) {
      ReadIpv6Route(words, network);
    }
  }
  return network;
}

absl::StatusOr<std::set<Subnet>> HostAddresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return ErrnoError("cannot list the host's addresses");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::set<Subnet> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr) continue;
    if (entry->ifa_addr->sa_family == AF_INET) {
      addresses.insert(OneAddress(reinterpret_cast<sockaddr_in*>(entry->ifa_addr)->sin_addr));
    } else if (entry->ifa_addr->sa_family == AF_INET6) {
      const in6_addr& address = reinterpret_cast<sockaddr_in6*>(entry->ifa_addr)->sin6_addr;
      // Skips link-local addresses, which come and go with every container and are all refused
      // anyway.
      if (!IN6_IS_ADDR_LINKLOCAL(&address)) addresses.insert(OneAddress(address));
    }
  }
  return addresses;
}

std::string NetworkRules(const ContainerNetwork& container, const HostNetwork& host) {
  // Allows loopback, and the neighbour and listener messages without which IPv6 cannot find the
  // gateway.
  std::vector<std::string> rules = {"oif lo accept",
                                    "icmpv6 type { 131-133, 135, 136, 143 } accept"};
  // Allows DNS. 6 and 17 are TCP and UDP, whose names nft would have to look up in /etc.
  for (const Subnet& server : container.name_servers) {
    rules.push_back(Destination(server) + " meta l4proto { 6, 17 } th dport 53 accept");
  }
  const auto refuse = [&rules](absl::string_view destination) {
    rules.push_back(absl::StrCat(destination, " goto refuse"));
  };
  std::ranges::for_each(kAlwaysRefused, refuse);
  for (const Subnet& address : host.addresses) {
    for (const int port : host.open_ports) {
      rules.push_back(absl::StrCat(Destination(address), " tcp dport ", port, " accept"));
    }
    refuse(Destination(address));
  }
  if (host.rootless) std::ranges::for_each(kRootlessRefused, refuse);
  for (const Subnet& gateway : container.gateways) refuse(Destination(gateway));
  for (const Subnet& subnet : container.subnets) {
    if (IsEnginesOwn(subnet, container, host)) refuse(Destination(subnet));
  }
  // Packets are rejected, not dropped, so that a cloud's client library fails at once instead of
  // timing out.
  return absl::StrCat("add table inet buildml; delete table inet buildml; table inet buildml { ",
                      "chain refuse { meta l4proto 6 reject with tcp reset; reject; }; ",
                      "chain check { ", absl::StrJoin(rules, "; "), "; }; ",
                      "chain output { type filter hook output priority 0; jump check; }; ",
                      // Forwarded packets are checked too, because a builder routes what its build
                      // steps send.
                      "chain forward { type filter hook forward priority 0; jump check; }; }");
}

}  // namespace buildml::agent
