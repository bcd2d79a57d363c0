// The other end of a TCP connection.

#ifndef COMMON_BASE_PEER_ADDRESS_H_
#define COMMON_BASE_PEER_ADDRESS_H_

#include <sys/socket.h>

#include <string>

namespace buildml {

struct PeerAddress {
  // `address` is IPv4 or IPv6. An IPv4 address that is mapped into IPv6 counts as IPv4.
  static PeerAddress Of(const sockaddr& address);

  std::string ip;
  int port = 0;
  // The name under which limits count it: an IPv4 address, or the /64 of an IPv6 one, since one
  // machine can use any address of its /64.
  std::string network;
};

}  // namespace buildml

#endif  // COMMON_BASE_PEER_ADDRESS_H_
