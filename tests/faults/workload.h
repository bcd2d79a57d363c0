// Random runs. They stand in for pipelines and for the planner.

#ifndef TESTS_FAULTS_WORKLOAD_H_
#define TESTS_FAULTS_WORKLOAD_H_

#include <string>
#include <vector>

#include "server/scheduler/prepared.h"
#include "server/scheduler/run.h"
#include "tests/faults/world.h"

namespace buildml::faults {

namespace records = server::records;

struct Pipeline {
  // Its name is its number, and serves its run as the commit and as the idempotency key.
  static Pipeline Random(World& world, int number);
  const std::string& name() const { return run.run().commit(); }

  records::RunRecord run;
  std::vector<records::JobRecord> jobs;
  // What preparing each job comes to.
  std::vector<server::Prepared::Answer> answers;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_WORKLOAD_H_
