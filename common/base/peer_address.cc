#include "common/base/peer_address.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>

namespace buildml {
namespace {

std::string IpText(int family, const void* bytes) {
  std::array<char, INET6_ADDRSTRLEN> text = {};
  inet_ntop(family, bytes, text.data(), text.size());
  return text.data();
}

PeerAddress Ipv4Peer(const void* bytes, in_port_t port) {
  const std::string ip = IpText(AF_INET, bytes);
  return {.ip = ip, .port = ntohs(port), .network = ip};
}

}  // namespace

PeerAddress PeerAddress::Of(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    const auto& v4 = reinterpret_cast<const sockaddr_in&>(address);
    return Ipv4Peer(&v4.sin_addr, v4.sin_port);
  }
  const auto& v6 = reinterpret_cast<const sockaddr_in6&>(address);
  if (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) return Ipv4Peer(&v6.sin6_addr.s6_addr[12], v6.sin6_port);
  in6_addr prefix = {};
  std::copy_n(v6.sin6_addr.s6_addr, 8, prefix.s6_addr);
  return {.ip = IpText(AF_INET6, &v6.sin6_addr),
          .port = ntohs(v6.sin6_port),
          .network = IpText(AF_INET6, &prefix) + "/64"};
}

}  // namespace buildml
