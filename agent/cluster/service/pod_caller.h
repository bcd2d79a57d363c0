// Making the calls that the controller's logic asks for.

#ifndef AGENT_CLUSTER_SERVICE_POD_CALLER_H_
#define AGENT_CLUSTER_SERVICE_POD_CALLER_H_

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "agent/cluster/kube/api_client.h"
#include "agent/cluster/logic/pod_attempt.h"
#include "agent/cluster/manifest/cluster_view.h"
#include "agent/cluster/service/controller_settings.h"
#include "agent/setup/attempt_deps.h"

namespace buildml::agent {

// Has one connection to the API server, and borrows its arguments. Not thread-safe.
class PodCaller {
 public:
  PodCaller(const ControllerSettings& settings, kube::ApiClient& api, Server& server,
            const Interrupt& stop)
      : settings_(settings), api_(api), server_(server), stop_(stop) {}

  // The answer holds no credential.
  PodAnswer Call(const PodCall& call, const ClusterView& view, const PodOwner& owner);

 private:
  PodAnswer CreatePod(const PodCall& call, const ClusterView& view, const PodOwner& owner);
  // With `only_try`, the API server judges the Pod and does not make it.
  PodAnswer SendPod(const nlohmann::json& pod, bool only_try);
  // Tries a Pod that has the operator's settings and nothing of the order's job.
  kube::ApiReply TryPlainPod(const v1::Assignment& order, const ClusterView& view,
                             const PodOwner& owner);
  PodAnswer CreateSecret(const PodCall& call);
  PodAnswer Send(const kube::ApiRequest& request);
  std::string PathOf(const std::string& kind) const;

  const ControllerSettings& settings_;
  kube::ApiClient& api_;
  Server& server_;
  const Interrupt& stop_;
  http::KeptConnections connections_;
};

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_SERVICE_POD_CALLER_H_
