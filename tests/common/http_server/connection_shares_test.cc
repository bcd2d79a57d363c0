#include "common/http_server/connection_shares.h"

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

// Each network is named by one letter.
struct SharedPort {
  void Enter(const std::string& networks) {
    for (const char network : networks) {
      shares.Enter(
          std::string(1, network), [this, network] { served += network; },
          [this, network] { refused += network; });
    }
  }

  ConnectionShares shares{
      {.served = 3, .served_per_network = 2, .waiting = 3, .waiting_per_network = 2}};
  std::string served;
  std::string refused;
};

TEST_CASE_METHOD(
    SharedPort,
    "a network leaves room for others, and a place goes to the one that has the fewest") {
  Enter("aaaaabc");
  CHECK(served == "aab");
  shares.Leave("a");
  CHECK(served == "aabc");
  shares.Leave("b");
  shares.Leave("c");
  CHECK(served == "aabca");
  shares.Leave("a");
  CHECK(served == "aabcaa");
  CHECK(refused == "a");
}

TEST_CASE_METHOD(SharedPort, "networks that fill every place to wait do not shut out another") {
  Enter("aaaabb");
  CHECK(refused.empty());
  Enter("bcd");
  CHECK(refused == "bad");
  shares.Leave("a");
  CHECK(served == "aabc");
}

TEST_CASE_METHOD(SharedPort, "a place is wanted only by a connection that could have it") {
  Enter("aa");
  CHECK_FALSE(shares.IsPlaceWanted("a"));
  Enter("a");
  CHECK(shares.IsPlaceWanted("a"));
  CHECK_FALSE(shares.IsPlaceWanted("b"));
  Enter("bc");
  CHECK(shares.IsPlaceWanted("b"));
}

}  // namespace
}  // namespace buildml::server
