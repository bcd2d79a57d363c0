#include "tests/fuzz/targets/targets.h"
#include "tests/support/testing.h"

namespace buildml::fuzz {
namespace {

TEST_CASE("every seed is accepted, so that fuzzing starts from valid input") {
  for (const Target& target : AllTargets()) {
    for (const std::string& seed : target.seeds) {
      INFO(target.name << ": " << seed.substr(0, 200));
      CHECK(target.run(seed));
    }
  }
}

}  // namespace
}  // namespace buildml::fuzz
