#include "agent/engine/containers/network_rules.h"

#include "agent/engine/containers/container.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::Has;

// On 10.88.0.0/16 and 2001:db8:88::/64, as a little-endian machine prints it.
constexpr char kOnBridge[] =
    "search example.test\nnameserver 169.254.77.53\nnameserver fe80::53%eth0\nnameserver a;b\n"
    "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n"
    "eth0\t00000000\t0100580A\t0003\t0\t0\t0\t00000000\t0\t0\t0\n"
    "eth0\t0000580A\t00000000\t0001\t0\t0\t0\t0000FFFF\t0\t0\t0\n"
    "20010db8008800000000000000000000 40 00000000000000000000000000000000 00 "
    "00000000000000000000000000000000 00000100 00000001 00000000 00000001 eth0\n"
    "00000000000000000000000000000000 00 00000000000000000000000000000000 00 "
    "00000000000000000000000000000000 ffffffff 00000001 00000000 00200200 lo\n";

std::string RulesOnHostAt(const std::string& address) {
  return NetworkRules(ContainerNetwork::Parse(kOnBridge), {.addresses = {*Subnet::Parse(address)}});
}

TEST_CASE("the engine's subnet is refused, and a network that the host is merely on is not") {
  CHECK_THAT(RulesOnHostAt("10.88.0.1"), Has("ip daddr 10.88.0.0/16 goto refuse") &&
                                             Has("ip6 daddr 2001:db8:88::/64 goto refuse") &&
                                             !Has("/0 "));
  CHECK_THAT(RulesOnHostAt("10.88.3.4"), !Has("10.88.0.0/16") && Has("10.88.3.4/32 goto refuse") &&
                                             Has("10.88.0.1/32 goto refuse"));
}

TEST_CASE("name servers are open on port 53 alone") {
  CHECK_THAT(RulesOnHostAt("10.88.0.1"),
             Has("169.254.77.53/32 meta l4proto { 6, 17 } th dport 53 accept") &&
                 Has("fe80::53/128 meta l4proto { 6, 17 } th dport 53 accept") && !Has("a;b"));
}

TEST_CASE("a network is filtered unless the run is trusted or holds a grant for the host") {
  const auto filtered = [](const char* scope, const char* network = "") {
    Job job = {.folder = AttemptFolder("/state/a")};
    job.assignment.mutable_spec()->set_scope(scope);
    job.assignment.mutable_spec()->mutable_container()->set_network(network);
    return NeedsNetworkFilter(job);
  };
  for (const char* scope : {"fork:refs/pull/1/head", "refs/heads/a", "commit:1", "tree:dev"}) {
    CHECK(filtered(scope));
    CHECK(filtered(scope, "bridge"));
    CHECK(filtered(scope, "default"));
    CHECK_FALSE(filtered(scope, "none"));
  }
  CHECK_FALSE(filtered("protected"));
  CHECK_FALSE(filtered("user:admin"));
  CHECK_FALSE(filtered("refs/heads/a", "host"));
}

}  // namespace
}  // namespace buildml::agent
