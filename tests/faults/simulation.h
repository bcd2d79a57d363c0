// One seeded story of runs and faults.

#ifndef TESTS_FAULTS_SIMULATION_H_
#define TESTS_FAULTS_SIMULATION_H_

#include <cstdint>
#include <ostream>
#include <string>

namespace buildml::faults {

// Returns the first invariant that was broken, or nothing. The seed alone decides what happens,
// which is told to `trace` unless that is null.
std::string Simulate(uint64_t seed, std::ostream* trace = nullptr);

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_SIMULATION_H_
