// The invariants of preemption, and of machines that go away.

#ifndef TESTS_FAULTS_PREEMPTIONS_H_
#define TESTS_FAULTS_PREEMPTIONS_H_

#include <map>
#include <set>
#include <string>

#include "server/scheduler/changes.h"
#include "server/storage/db/database.h"
#include "tests/faults/world.h"

namespace buildml::faults {

class Preemptions {
 public:
  // Whether the attempt was handed back because its Pod never started, which any job's may be.
  static bool IsUnstarted(const v1::Attempt& attempt);

  explicit Preemptions(World& world) : world_(world) {}

  void OnCommitted(const server::Changes& changes, server::Database& database);
  // The agent has been told that its machine goes away.
  void OnNotice(const std::string& agent) { noticed_.insert(agent); }
  // A restored database may lack what has been committed, and gives executions' ids out again.
  void OnRestored() { uploading_.clear(); }

 private:
  void CheckStop(const server::ChangedExecution& victim, server::Database& database);
  void CheckAttempts(const server::ChangedExecution& change);
  void CheckDeparture(const server::records::AgentRecord& agent, server::Database& database);

  World& world_;
  std::set<std::string> noticed_;
  // The ids of the attempts that have been committed as preempted, as handed back, and as
  // uploading.
  std::set<std::string> preempted_;
  std::set<std::string> handed_back_;
  std::set<std::string> uploading_;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_PREEMPTIONS_H_
