// The invariants. They are judged by what is committed and by what machines do, never by the
// memory of the scheduler.

#ifndef TESTS_FAULTS_REFEREE_H_
#define TESTS_FAULTS_REFEREE_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/scheduler/changes.h"
#include "server/storage/db/database.h"
#include "tests/faults/preemptions.h"
#include "tests/faults/world.h"

namespace buildml::faults {

class Referee {
 public:
  Referee(World& world, absl::Duration lease) : world_(world), lease_(lease), preemptions_(world) {}

  Preemptions& preemptions() { return preemptions_; }

  // What the server does.
  void OnAcknowledged(const std::string& key, server::RunId run);
  void OnCommitted(const server::Changes& changes, server::Database& database);
  void OnAttachment(const std::string& agent, bool attached);
  // It has started, or gone on after standing still.
  void OnServerAwake() { awake_since_ = world_.now(); }
  // A restored database may lack what came after its copy, and so repeat work.
  void OnCopied() { copied_ = ledger_; }
  void OnRestored();
  // A takeover has no such excuse: it may lose only commits that nobody has heard of.
  void OnTakenOver();

  // What machines do. `in_use` has the grants of the attempts that are not over, the new one too.
  void OnAccepted(const std::string& agent, const v1::Host& host, const v1::Assignment& assignment,
                  const std::vector<const v1::Grant*>& in_use);
  void OnPodOrdered(const v1::Assignment& assignment, bool is_within_quota);
  void OnLaunched(const std::string& agent, const std::string& attempt_id);
  // A reboot has left no trace of the attempt, so it may be started again.
  void OnOrderLost(const std::string& attempt_id) { launched_.erase(attempt_id); }
  void OnSucceeded(const std::string& attempt_id) { succeeded_.insert(attempt_id); }
  // The agent has a reason of its own to lose attempts.
  void Excuse(const std::string& agent) { excused_.insert(agent); }
  void OnTwin(const std::string& agent) { twinned_.insert(agent); }

  // Once faults have stopped and nothing more happens.
  void CheckEnd(server::Database& database);

 private:
  // What the database must hold.
  struct SentFiles {
    std::map<std::string, server::RunId> acknowledged;
    std::set<int64_t> ended_executions;
  };

  void CheckResult(const server::ChangedExecution& change);
  void CheckHelpers(const server::ChangedExecution& change);
  void CheckLoss(const v1::Attempt& attempt, const server::Changes& changes);
  void CheckPublishing(const std::vector<server::JobOrder>& orders, server::Database& database);

  World& world_;
  const absl::Duration lease_;
  Preemptions preemptions_;
  SentFiles ledger_;
  SentFiles copied_;
  bool restored_ = false;
  absl::Time awake_since_;
  // When each agent's latest stream ended.
  std::map<std::string, absl::Time> detached_;
  std::set<std::string> excused_;
  std::set<std::string> twinned_;
  std::set<std::string> launched_;
  // The attempts that were handed back on the ground that their Pods never started.
  std::set<std::string> unstarted_;
  std::set<std::string> succeeded_;
  // The ids of the helpers that have been committed.
  std::set<std::string> helpers_;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_REFEREE_H_
