#include "common/http_server/connection_shares.h"

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

TEST_CASE("a network leaves room for others, and a place goes to the one that has the fewest") {
  ConnectionShares shares(
      {.served = 3, .served_per_network = 2, .waiting = 3, .waiting_per_network = 2});
  std::string served;
  const auto enter = [&](const std::string& network) {
    return shares.Enter(network, [&served, network] { served += network; });
  };
  for (int i = 0; i < 4; ++i) REQUIRE(enter("a"));
  CHECK_FALSE(enter("a"));
  CHECK((enter("b") && enter("c")));
  CHECK_FALSE(enter("d"));
  CHECK(served == "aab");
  shares.Leave("a");
  CHECK(served == "aabc");
  shares.Leave("b");
  shares.Leave("c");
  CHECK(served == "aabca");
  shares.Leave("a");
  CHECK(served == "aabcaa");
}

}  // namespace
}  // namespace buildml::server
