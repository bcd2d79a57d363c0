// What a controller writes on its Pods so that it knows them again, and what it keeps of each.

#ifndef AGENT_CLUSTER_LOGIC_POD_STATE_H_
#define AGENT_CLUSTER_LOGIC_POD_STATE_H_

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "absl/time/time.h"
#include "agent/cluster/manifest/cache_copies.h"
#include "buildml/v1/agent.pb.h"

namespace buildml::agent {

inline constexpr char kPodAgentLabel[] = "buildml.dev/agent";
inline constexpr char kPodAttemptLabel[] = "buildml.dev/attempt";

struct ContainerState {
  enum class Stage { kWaiting, kRunning, kEnded };

  Stage stage = Stage::kWaiting;
  // Kubernetes' word for the wait or the end, such as "ErrImagePull" or "OOMKilled".
  std::string reason;
  // Printable, and of a bounded length.
  std::string message;
  int exit_code = 0;
  bool has_started = false;
};

// Kubernetes' reason and message for something. Both are printable, and of a bounded length.
struct Cause {
  bool empty() const { return reason.empty() && message.empty(); }
  // "REASON: MESSAGE".
  std::string ToString() const;

  std::string reason;
  std::string message;
};

struct PodState {
  std::string name;
  std::string uid;

  // From the controller's marks. Empty on any other Pod.
  std::string agent_name;
  std::string attempt_id;
  int64_t execution_id = 0;
  v1::Grant grant;
  CacheCopies caches;

  std::string node;
  // Its phase is Succeeded or Failed.
  bool has_ended = false;
  // Set when the kubelet refused or evicted it.
  Cause failure;
  // Set once it has been marked for deletion, with the time that its containers have to end.
  bool is_terminating = false;
  absl::Duration grace;
  // From the condition by which Kubernetes or Kueue announces that it takes the Pod away.
  Cause disruption;
  // The names of its scheduling gates.
  std::string gates;
  Cause unschedulable;

  ContainerState agent;
  ContainerState job;
  // The first of the template's init containers that failed or cannot start, and its name.
  ContainerState failed_init;
  std::string failed_init_name;
};

// Takes any JSON, and leaves out what is malformed.
PodState ReadPodState(const nlohmann::json& pod);

// Whether a container's waiting reason is a fault, and not the usual wait for its start.
bool IsStuck(const ContainerState& container);

// Whether the node's condition Ready is true.
bool IsNodeReady(const nlohmann::json& node);

// The ConfigMap whose deletion is to take all Pods with it.
struct PodOwner {
  // Empty: there is none.
  std::string name;
  std::string uid;
};

// Adds to the manifest of the order's Pod the marks that ReadPodState reads, its owner, and its
// Secret as a pull secret if the order has a login.
void MarkPod(const std::string& agent_name, const v1::Assignment& order, const PodOwner& owner,
             nlohmann::json& pod);

// The Secret of the order's Pod, which Kubernetes deletes once no Pod has `pod_uid`. The order's
// login must have its credentials.
nlohmann::json MakePodSecret(const std::string& agent_name, const v1::Assignment& order,
                             const std::string& pod_uid);

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_LOGIC_POD_STATE_H_
