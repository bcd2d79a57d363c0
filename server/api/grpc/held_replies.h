// Has gRPC's replies wait for the barrier, so that no caller learns what a takeover could undo.

#ifndef SERVER_API_GRPC_HELD_REPLIES_H_
#define SERVER_API_GRPC_HELD_REPLIES_H_

#include <grpcpp/support/server_interceptor.h>

#include <memory>

#include "server/api/grpc/service_registry.h"

namespace buildml::server {

// `services` must have a barrier, and outlive the server that is built.
std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> MakeReplyHolder(
    const ServiceRegistry& services);

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_HELD_REPLIES_H_
