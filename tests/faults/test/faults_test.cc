#include <sstream>

#include "tests/faults/simulation.h"
#include "tests/support/testing.h"

namespace buildml::faults {
namespace {

std::string Story(uint64_t seed) {
  std::ostringstream trace;
  Simulate(seed, &trace);
  return trace.str();
}

TEST_CASE("No fault breaks an invariant") {
  for (uint64_t seed = 0; seed < 400; ++seed) {
    const std::string violation = Simulate(seed);
    CAPTURE(seed, violation);
    REQUIRE(violation.empty());
  }
}

TEST_CASE("The seeds include preemptions, machines that go away, takeovers and Pods") {
  std::string stories;
  for (uint64_t seed = 0; seed < 100; ++seed) stories += Story(seed);
  CHECK(stories.find("ended preempted for") != std::string::npos);
  CHECK(stories.find("ended handed back") != std::string::npos);
  CHECK(stories.find("the standby takes over") != std::string::npos);
  CHECK(stories.find("a Pod runs") != std::string::npos);
  CHECK(stories.find("ended taken back") != std::string::npos);
}

TEST_CASE("A seed always tells the same story") {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    CHECK(Story(seed) == Story(seed));
    CHECK(Story(seed) != Story(seed + 1));
  }
}

}  // namespace
}  // namespace buildml::faults
