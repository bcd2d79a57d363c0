// The real scheduler in the simulated world, driven as the server's control loop drives it.

#ifndef TESTS_SIM_BUILDML_H_
#define TESTS_SIM_BUILDML_H_

#include "server/scheduler/types.h"
#include "tests/sim/world.h"

namespace buildml::sim {

// It is told nothing of durations but what its agents report.
Measurements SimulateBuildml(const Workload& workload, const server::SchedulerSettings& settings);

}  // namespace buildml::sim

#endif  // TESTS_SIM_BUILDML_H_
