// The probes and metrics of a cluster's controller.

#ifndef AGENT_CLUSTER_SERVICE_CONTROLLER_HEALTH_H_
#define AGENT_CLUSTER_SERVICE_CONTROLLER_HEALTH_H_

#include <map>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "agent/cluster/kube/api_client.h"
#include "common/http_server/route.h"

namespace buildml::agent {

// What the controller last said of itself. Thread-safe.
class ControllerHealth {
 public:
  // It borrows `api`.
  explicit ControllerHealth(const kube::ApiClient& api) : api_(api) {}

  // /healthz, /readyz and /metrics, which borrow this object.
  server::HttpRoutes Routes();

  // Why the controller is not ready. Empty: it is.
  void SetProblem(std::string problem);
  void SetConnected(bool connected);
  // Gives the number of attempts in each state. /healthz fails if a minute passes before the next
  // call, unless `counts` is empty.
  void SetPods(std::map<std::string, int> counts);

 private:
  std::string Metrics() const;

  const kube::ApiClient& api_;
  mutable absl::Mutex mutex_;
  std::string problem_ ABSL_GUARDED_BY(mutex_) = "starting";
  bool connected_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<std::string, int> pods_ ABSL_GUARDED_BY(mutex_);
  absl::Time stuck_time_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
};

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_SERVICE_CONTROLLER_HEALTH_H_
