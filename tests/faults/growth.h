// Runs that grow: the jobs of computed matrices, a model of the planner for them, and their
// invariants.

#ifndef TESTS_FAULTS_GROWTH_H_
#define TESTS_FAULTS_GROWTH_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "server/scheduler/prepared.h"
#include "server/scheduler/run.h"
#include "tests/faults/world.h"

namespace buildml::faults {

// These jobs, after a pipeline's own:
//
//   pick
//   build    a matrix computed from pick
//   docs     a matrix computed from the pipeline's first job; each cell needs all of build
//   test     a cell for each of build, which it needs
//   release  a cell for each of build, which publishes after its test
//   last     needs all of test and docs, and may run however they end
//
// A matrix is a number of cells. It follows from the execution of the job that it is computed from,
// so a retry of that job can change it.
class Growth {
 public:
  using Jobs = std::vector<server::records::JobRecord>;

  // `work` makes the answer for the job with a name.
  Growth(World& world, Jobs own,
         const std::function<server::Prepared::Answer(const std::string&)>& work);

  // The jobs to submit.
  Jobs Submitted() const { return JobsWith({}); }
  bool Has(int index) const { return index >= std::ssize(own_); }
  int pick() const { return static_cast<int>(own_.size()); }
  // The placeholder of `test`.
  int test() const { return pick() + 3; }

  // What preparing one of these jobs comes to, for a planner that has read `run`.
  server::Prepared::Answer Prepare(const server::Run& run, int index) const;
  // Checks a run as it is committed.
  void Check(World& world, const server::Run& run) const;

 private:
  using Sizes = std::map<std::string, int>;

  Jobs JobsWith(const Sizes& sizes) const;
  int SizeFor(const server::Run& run, const std::string& placeholder) const;

  Jobs own_;
  // The release group of the placeholder of `release`. Empty: there is no such job.
  std::string release_pattern_;
  bool fail_fast_;
  bool last_always_runs_;
  int max_parallel_;
  std::map<std::string, server::Prepared::Answer> answers_;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_GROWTH_H_
