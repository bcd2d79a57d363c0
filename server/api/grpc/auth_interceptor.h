// The steps that every call passes, gRPC's own services included: the check of its token and role,
// the audit log, and the end of streams whose token has stopped being good.

#ifndef SERVER_API_GRPC_AUTH_INTERCEPTOR_H_
#define SERVER_API_GRPC_AUTH_INTERCEPTOR_H_

#include <memory>

#include "server/access/auth/access.h"
#include "server/api/grpc/service_registry.h"

namespace grpc {
class ServerBuilder;
class ServerCredentials;
}  // namespace grpc

namespace buildml::server {

// `access` and `services` must outlive the server that is built. kInternal: a rule names a method
// or an audited field that does not exist.
absl::Status InstallAuthInterceptor(Access& access, const ServiceRegistry& services,
                                    grpc::ServerCredentials& credentials,
                                    grpc::ServerBuilder& builder);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_AUTH_INTERCEPTOR_H_
