// Status functions, optional needs, `max_parallel` and jobs' own `concurrency` in the simulation.

#ifndef TESTS_FAULTS_FLOW_H_
#define TESTS_FAULTS_FLOW_H_

#include "server/scheduler/changes.h"
#include "server/storage/db/database.h"
#include "tests/faults/workload.h"
#include "tests/faults/world.h"

namespace buildml::faults {

// Gives some pipelines limits, and jobs that run in spite of their needs.
void AddFlow(World& world, Pipeline& pipeline);

// Checks, once `changes` are committed, that no job runs too early or out of turn.
void CheckFlow(World& world, const server::Changes& changes, server::Database& database);

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_FLOW_H_
