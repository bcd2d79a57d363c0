// The baseline: the oldest job that fits goes to a host whose labels match. CPU jobs are labelled
// for CPU hosts. Jobs are packed as buildml packs them, and one that does not fit blocks no other.

#ifndef TESTS_SIM_LABEL_MATCHER_H_
#define TESTS_SIM_LABEL_MATCHER_H_

#include "tests/sim/world.h"

namespace buildml::sim {

struct MatcherOptions {
  // Take the result of an equal job that has ended.
  bool cache = false;
  // Also wait for an equal job that is under way.
  bool share = false;
  // Take the first host with room, which keeps few hosts warm, and not one at random.
  bool first_host = false;
};

Measurements SimulateLabelMatcher(const Workload& workload, const MatcherOptions& options,
                                  int seed);

}  // namespace buildml::sim

#endif  // TESTS_SIM_LABEL_MATCHER_H_
