// A cluster's controller: the threads that connect its logic to Kubernetes and to the server.

#ifndef AGENT_CLUSTER_SERVICE_CONTROLLER_H_
#define AGENT_CLUSTER_SERVICE_CONTROLLER_H_

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <set>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "agent/cluster/kube/api_client.h"
#include "agent/cluster/logic/pod_table.h"
#include "agent/cluster/manifest/cluster_view.h"
#include "agent/cluster/service/controller_health.h"
#include "agent/cluster/service/controller_settings.h"
#include "agent/connection/report_queue.h"
#include "agent/connection/server_connection.h"
#include "common/base/condition_variable.h"

namespace buildml::agent {

// Thread-safe. It borrows the settings, the client and the health.
class Controller {
 public:
  Controller(const ControllerSettings& settings, kube::ApiClient& api, rpc::Connection server,
             std::string instance_id, ControllerHealth& health);

  // Lists the cluster, and then serves the server until `stop`. Call it once.
  //
  // kAborted: another controller with this identity has taken over.
  // kPermissionDenied: the server refuses this controller, or is too old for it.
  absl::Status Run(const Interrupt& stop);

 private:
  struct Problem {
    std::string message;
    absl::Time since;
  };

  // Each of these is a thread.
  void Follow(const std::string& kind);
  void FollowOwner();
  void MakeCalls();
  void ServeServer();

  void OnObject(const std::string& kind, const nlohmann::json& object, bool deleted);
  void OnPod(const nlohmann::json& object, bool deleted);
  void OnListed(const std::string& kind, const std::set<std::string>& names);
  void OnProblem(const std::string& kind, const std::string& message);
  void OnOrders(const v1::AttachResponse& orders);
  bool OnStreamEnded(const absl::Status& status);

  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PostHost() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Passes on the table's reports, and wakes a thread for its calls.
  void PostNews() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The first problem that has lasted for `least`. Empty if there is none.
  std::string LastingProblem(absl::Duration least) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Finish(const absl::Status& status);

  const ControllerSettings& settings_;
  kube::ApiClient& api_;
  ServerConnection server_;
  const std::string instance_id_;
  ControllerHealth& health_;
  ReportQueue reports_;
  Interrupt finished_;

  absl::Mutex mutex_;
  ConditionVariable has_call_;
  // Signalled when `unlisted_` shrinks.
  ConditionVariable changed_;
  PodTable table_ ABSL_GUARDED_BY(mutex_);
  ClusterFacts facts_ ABSL_GUARDED_BY(mutex_);
  // The room that the controller's own Pods take, for when one of them lingers.
  std::map<std::string, OtherPodFacts> own_pods_ ABSL_GUARDED_BY(mutex_);
  bool facts_changed_ ABSL_GUARDED_BY(mutex_) = true;
  // Null until every kind has been listed.
  std::shared_ptr<const ClusterView> view_ ABSL_GUARDED_BY(mutex_);
  PodOwner owner_ ABSL_GUARDED_BY(mutex_);
  // The kinds that have yet to be listed, and those that cannot be followed at present.
  std::set<std::string> unlisted_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Problem> problems_ ABSL_GUARDED_BY(mutex_);
  std::string posted_problem_ ABSL_GUARDED_BY(mutex_);
  absl::Time next_call_warning_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Status result_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_SERVICE_CONTROLLER_H_
