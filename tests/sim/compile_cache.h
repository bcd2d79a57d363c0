// The fleet's compiler cache: how long a job with `compile` takes, alone or beside others.

#ifndef TESTS_SIM_COMPILE_CACHE_H_
#define TESTS_SIM_COMPILE_CACHE_H_

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/sim/workload.h"

namespace buildml::sim {

// The figures that `tests/bench/run compile` measures. docs/simulations.md states them too.

// A build in which every unit is a hit, as a share of a build with no cache.
inline constexpr double kAllHitShare = 0.032;
// A build in which every unit is a miss, as a multiple of a build with no cache. One in which some
// units changed lies between the two, by CacheModel::churn, as it does with a named cache.
inline constexpr double kAllMissShare = 1.09;
// The share of one Python cell's compiling that no other cell's units serve.
inline constexpr double kPerPythonShare = 0.026;
// What each further host on the same units adds to the speed of one.
inline constexpr double kExtraHostGain = 0.89;

// A build has two parts. It first compiles the units that the cache lacks, together with every
// other cell or helper that needs them. It then does the rest alone.
class CompileCache {
 public:
  // Begins the first part for the task `name`, and returns the time of the second.
  absl::Duration Join(const std::string& name, const JobModel& job, absl::Time now);
  // Takes out a task that is in its first part. What it has compiled stays.
  void Leave(const std::string& name, absl::Time now);
  // When the next first part ends, if no task joins or leaves.
  absl::Time NextEnd() const;
  // Takes out the tasks whose first part has ended.
  std::vector<std::string> TakeEnded(absl::Time now);

 private:
  // The units of one revision of one target.
  struct Units {
    double Speed() const;
    absl::Time End() const { return since + left / Speed(); }
    void CatchUp(absl::Time now);

    // The share of them that the cache lacked when the first task came.
    double missing = 1;
    // The time that one host would need for the rest, as of `since`.
    absl::Duration left;
    absl::Time since;
    std::set<std::string> tasks;
  };

  // By cache name and toolchain, and then by revision.
  std::map<std::pair<std::string, int>, std::map<int, Units>> units_;
  // Those that have tasks.
  std::vector<Units*> busy_;
};

}  // namespace buildml::sim

#endif  // TESTS_SIM_COMPILE_CACHE_H_
