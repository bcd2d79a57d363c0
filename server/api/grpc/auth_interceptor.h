// The steps that every call passes, gRPC's own services included: the check of its token and role,
// its token's limits, the audit log, and the end of streams whose token has stopped being good.

#ifndef SERVER_API_GRPC_AUTH_INTERCEPTOR_H_
#define SERVER_API_GRPC_AUTH_INTERCEPTOR_H_

#include <memory>

#include "server/access/auth/access.h"
#include "server/access/limits/address_lanes.h"
#include "server/access/limits/connection_table.h"
#include "server/access/limits/rate_limits.h"
#include "server/api/grpc/service_registry.h"

namespace grpc {
class ServerBuilder;
class ServerCredentials;
}  // namespace grpc

namespace buildml::server {

// The parts that the steps use. They must outlive the server that is built.
struct CallChecks {
  Access& access;
  const ServiceRegistry& services;
  RateLimits& limits;
  ConnectionTable& connections;
  AddressLanes& lanes;
};

// Has the headers of each call checked, on the connections of one lane.
void InstallAuthProcessor(const CallChecks& checks, size_t lane,
                          grpc::ServerCredentials& credentials);
// Installs the steps that follow that check. kInternal: a rule names a method or an audited field
// that does not exist.
absl::Status InstallAuthInterceptor(const CallChecks& checks, grpc::ServerBuilder& builder);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_AUTH_INTERCEPTOR_H_
