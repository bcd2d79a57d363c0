// Random runs. They stand in for pipelines and for the planner.

#ifndef TESTS_FAULTS_WORKLOAD_H_
#define TESTS_FAULTS_WORKLOAD_H_

#include <optional>
#include <string>
#include <vector>

#include "server/scheduler/prepared.h"
#include "server/scheduler/run.h"
#include "tests/faults/growth.h"
#include "tests/faults/world.h"

namespace buildml::faults {

namespace records = server::records;

struct Pipeline {
  // Its name is its number, and serves its run as the commit and as the idempotency key.
  static Pipeline Random(World& world, int number);
  // Adds the jobs of Growth, after which the others must not change.
  void AddGrowth(World& world);
  const std::string& name() const { return run.run().commit(); }

  records::RunRecord run;
  std::vector<records::JobRecord> jobs;
  // What preparing each job comes to, but for those of `growth`.
  std::vector<server::Prepared::Answer> answers;
  std::optional<Growth> growth;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_WORKLOAD_H_
