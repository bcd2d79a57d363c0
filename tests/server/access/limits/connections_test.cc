#include <arpa/inet.h>
#include <sys/socket.h>

#include <array>
#include <deque>
#include <set>

#include "absl/strings/str_cat.h"
#include "server/access/limits/address_lanes.h"
#include "server/access/limits/connection_table.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

std::string NetworkOfIpv6(const char* ip) {
  sockaddr_in6 address = {.sin6_family = AF_INET6};
  REQUIRE(inet_pton(AF_INET6, ip, &address.sin6_addr) == 1);
  return PeerAddress::Of(reinterpret_cast<const sockaddr&>(address)).network;
}

TEST_CASE("IPv6 addresses count by their /64, and mapped IPv4 ones singly") {
  CHECK(NetworkOfIpv6("2001:db8:1:2:3:4:5:6") == "2001:db8:1:2::/64");
  CHECK(NetworkOfIpv6("2001:db8:1:2:ffff::1") == "2001:db8:1:2::/64");
  CHECK(NetworkOfIpv6("2001:db8:1:3::1") == "2001:db8:1:3::/64");
  CHECK(NetworkOfIpv6("::ffff:192.0.2.7") == "192.0.2.7");
}

// A table whose connections are pairs of local sockets, numbered from 0.
struct Port {
  explicit Port(const ConnectionTable::Bounds& bounds, const RateLimitSettings& settings = {})
      : limits(settings), table(bounds, limits) {}

  bool Connect(const std::string& ip) {
    std::array<int, 2> ends = {};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    const int number = static_cast<int>(served.size());
    served.emplace_back(ends[0]);
    peers.emplace_back(ends[1]);
    now += absl::Milliseconds(1);
    return table.Admit(ends[0], {.ip = ip, .port = number, .network = ip}, now);
  }

  bool WasClosed(int number) const {
    char byte = 0;
    return recv(peers.at(number).get(), &byte, 1, MSG_DONTWAIT) == 0;
  }

  RateLimits limits;
  ConnectionTable table;
  absl::Time now = absl::UnixEpoch();
  std::deque<Fd> served;
  std::deque<Fd> peers;
};

TEST_CASE("a flood of connections without a token displaces only its own") {
  Port port({.anonymous = 3});
  REQUIRE(port.Connect("flood"));
  port.table.OnSignedIn("flood", 0, TokenId{1});
  for (int i = 0; i < 3; ++i) REQUIRE(port.Connect("flood"));
  CHECK_FALSE(port.Connect("flood"));
  CHECK(port.Connect("user"));
  CHECK(port.WasClosed(1));

  port.now += absl::Seconds(10);
  CHECK(port.Connect("flood"));
  CHECK(port.WasClosed(2));
  for (const int spared : {0, 3, 5}) CHECK_FALSE(port.WasClosed(spared));
  CHECK(port.limits.stats().applied.at("connections_without_token") == 3);
}

TEST_CASE("a fleet behind one address does not displace its own slow handshakes") {
  Port port({.anonymous = 1});
  REQUIRE(port.Connect("fleet"));
  CHECK_FALSE(port.Connect("user"));
  port.now += absl::Seconds(9);
  CHECK_FALSE(port.Connect("fleet"));
  CHECK_FALSE(port.WasClosed(0));
  CHECK(port.Connect("user"));
  CHECK(port.WasClosed(0));
}

TEST_CASE("a full port refuses a connection, until it finds that one has been closed") {
  Port port({.open = 2});
  for (int number = 0; number < 2; ++number) {
    REQUIRE(port.Connect("a"));
    port.table.OnSignedIn("a", number, TokenId{1});
  }
  port.now += absl::Minutes(1);
  CHECK_FALSE(port.Connect("b"));
  port.served[0].Close();
  // This takes the number of the closed descriptor.
  const Fd other(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  port.now += absl::Seconds(1);
  CHECK(port.Connect("b"));
  CHECK_FALSE(port.WasClosed(1));
  CHECK(port.limits.stats().applied.at("open_connections") == 1);
}

TEST_CASE("a token's connections past its share can be displaced") {
  Port port({.open = 2, .per_token = 1});
  for (int number = 0; number < 2; ++number) {
    REQUIRE(port.Connect("a"));
    port.table.OnSignedIn("a", number, TokenId{1});
  }
  port.now += absl::Minutes(1);
  CHECK(port.Connect("b"));
  CHECK_FALSE(port.WasClosed(0));
  CHECK(port.WasClosed(1));
}

TEST_CASE("a Pod's connections past its share can be displaced") {
  const int share = static_cast<int>(ConnectionTable::Bounds().per_pod);
  Port port({.open = ConnectionTable::Bounds().per_pod + 1});
  for (int number = 0; number <= share; ++number) {
    REQUIRE(port.Connect("a"));
    port.table.OnSignedIn("a", number, TokenId{-1}, Role::kPod);
  }
  port.now += absl::Minutes(1);
  CHECK(port.Connect("b"));
  CHECK_FALSE(port.WasClosed(share - 1));
  CHECK(port.WasClosed(share));
}

TEST_CASE("an address that connects too often is refused, and no other") {
  Port port({}, {.connections_per_address = 2});
  CHECK((port.Connect("a") && port.Connect("a")));
  CHECK_FALSE(port.Connect("a"));
  CHECK(port.Connect("b"));
}

TEST_CASE("a lane names a connection's network or none, and never another's") {
  AddressLanes lanes;
  const absl::Time now = absl::UnixEpoch();
  const size_t first = lanes.Enter("a", now);
  CHECK(lanes.Enter("a", now) == first);
  std::set<size_t> lent = {first};
  for (size_t i = 2; i < AddressLanes::kCount; ++i) lent.insert(lanes.Enter(absl::StrCat(i), now));
  CHECK(lent.size() == AddressLanes::kCount - 1);

  CHECK(lanes.Leave(first) == "a");
  CHECK(lanes.Leave(lanes.Enter("b", now)) == AddressLanes::kUnknown);
  CHECK(lanes.Leave(first) == "a");
  CHECK(lanes.Enter("b", now) == first);
  CHECK(lanes.Leave(lanes.Enter("c", now + absl::Minutes(3))) == "c");
}

}  // namespace
}  // namespace buildml::server
