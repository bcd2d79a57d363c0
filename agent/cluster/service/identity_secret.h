// The Secret in which a controller, having no volume, keeps what a host keeps in its state folder.

#ifndef AGENT_CLUSTER_SERVICE_IDENTITY_SECRET_H_
#define AGENT_CLUSTER_SERVICE_IDENTITY_SECRET_H_

#include <string>

#include "absl/status/statusor.h"
#include "agent/cluster/kube/api_client.h"

namespace buildml::agent {

struct ControllerIdentity {
  std::string instance_id;
  std::string token;
  // False while the server is not known to have accepted `token`.
  bool has_joined = false;
  // The Secret's resource version. Empty: there is no Secret yet.
  std::string version;
};

// Not thread-safe. Errors name the Secret, and never its content.
class IdentitySecret {
 public:
  // It borrows `api` and `stop`.
  IdentitySecret(kube::ApiClient& api, const std::string& name_space, const std::string& agent_name,
                 const Interrupt& stop);

  // Reads the identity, after storing a new one if there is none.
  // kDataLoss: the Secret is not as a controller writes it. Any other error may pass.
  absl::StatusOr<ControllerIdentity> Load();
  // Fails if another controller has stored one since `identity` was loaded, so that both go on with
  // the same token.
  absl::Status Store(ControllerIdentity& identity);

 private:
  kube::ApiClient& api_;
  const std::string collection_;
  const std::string agent_name_;
  const std::string name_;
  const Interrupt& stop_;
  http::KeptConnections connections_;
};

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_SERVICE_IDENTITY_SECRET_H_
