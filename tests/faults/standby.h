// The standby's side of a server with failover: the real barrier under a model of its keeper, and
// the check that a takeover has lost nothing which left the server.

#ifndef TESTS_FAULTS_STANDBY_H_
#define TESTS_FAULTS_STANDBY_H_

#include <map>
#include <memory>
#include <set>
#include <string>

#include "server/loop/barrier.h"
#include "server/scheduler/changes.h"
#include "server/storage/db/readers.h"
#include "tests/faults/world.h"

namespace buildml::faults {

class Standby {
 public:
  // Without `enabled` the server has no failover, and its barrier holds nothing back.
  Standby(World& world, bool enabled) : world_(world), enabled_(enabled) {}

  bool enabled() const { return enabled_; }
  // The barrier of the server's latest process.
  server::Barrier& barrier() { return *barrier_; }
  void OnServerStarted();
  // The bucket takes no commit from now until the takeover.
  void CutOff() { is_cut_off_ = true; }
  void OnTakenOver(server::Database& database);

  // What has left the server.
  void OnOrders(const v1::AttachResponse& orders);
  void OnPublishing(server::RunId run, int64_t revision);

 private:
  void RunRound(const std::shared_ptr<server::Barrier>& barrier);

  World& world_;
  const bool enabled_;
  std::shared_ptr<server::Barrier> barrier_;
  bool is_cut_off_ = false;
  bool is_in_round_ = false;
  std::map<std::string, server::ExecutionId> started_;
  std::set<std::string> forgotten_;
  std::map<server::RunId, int64_t> published_revisions_;
};

}  // namespace buildml::faults

#endif  // TESTS_FAULTS_STANDBY_H_
