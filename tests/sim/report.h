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

// The baselines, buildml, and buildml with its compiler cache; with `each_policy`, also buildml
// without each of its policies.
std::vector<Entry> Entries(bool each_policy);

// By nearest rank. Zero if there are no samples.
absl::Duration Percentile(std::vector<absl::Duration> samples, double percent);

// In Markdown.
std::string TableHeader();
std::string TableRow(const std::string& name, const Measurements& measured);

}  // namespace buildml::sim

#endif  // TESTS_SIM_REPORT_H_
