// The schedulers that are compared, and the table of their results.

#ifndef TESTS_SIM_REPORT_H_
#define TESTS_SIM_REPORT_H_

#include <functional>
#include <string>
#include <vector>

#include "tests/sim/world.h"

namespace buildml::sim {

struct Entry {
  std::string name;
  std::function<Measurements(const Workload&, int seed)> simulate;
};

// The baselines, and buildml without and with its compiler cache. Each buildml also comes without
// preemption and without the nightly. With `each_policy`, buildml comes without each of its other
// policies too.
std::vector<Entry> Entries(bool each_policy);

// By nearest rank. Zero if there are no samples.
absl::Duration Percentile(std::vector<absl::Duration> samples, double percent);

// The mean time that the pushes at or above the p99 to wheel spent waiting for hosts.
absl::Duration QueuedAmongSlowest(const Measurements& measured);

// In Markdown.
std::string TableHeader();
std::string TableRow(const std::string& name, const Measurements& measured, int days);

}  // namespace buildml::sim

#endif  // TESTS_SIM_REPORT_H_
