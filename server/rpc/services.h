// The gRPC services. Each only translates between gRPC and the core, which must outlive it.

#ifndef SERVER_RPC_SERVICES_H_
#define SERVER_RPC_SERVICES_H_

#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/status.h>

#include <memory>
#include <vector>

#include "common/rpc/status.h"
#include "server/control/core.h"

namespace buildml::server {

using Services = std::vector<std::unique_ptr<grpc::Service>>;

// RunService, FleetService, RepoService, CacheService and SecretService.
void AddUserServices(Core& core, Services& services);
// AgentService and BlobService.
void AddAgentServices(Core& core, Services& services);

template <typename Message>
grpc::Status Reply(absl::StatusOr<Message> result, Message* response) {
  if (!result.ok()) return rpc::ToGrpc(result.status());
  *response = *std::move(result);
  return grpc::Status::OK;
}

}  // namespace buildml::server

#endif  // SERVER_RPC_SERVICES_H_
