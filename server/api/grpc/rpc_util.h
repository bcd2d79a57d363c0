// Helpers for the gRPC services. A service only translates between gRPC and the parts that it is
// given, which must outlive it.

#ifndef SERVER_API_GRPC_RPC_UTIL_H_
#define SERVER_API_GRPC_RPC_UTIL_H_

#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/status.h>

#include <memory>

#include "common/api/message_sizes.h"
#include "common/rpc/status.h"
#include "server/access/auth/access.h"
#include "server/api/grpc/service_registry.h"
#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// The caller of this call, whose role the method's rule allows. If its token was revoked a moment
// ago, it is an empty Caller with no role.
Caller CallerOf(const grpc::ServerContextBase* context);

// kNotFound, as for a run that does not exist, unless the caller may see the run's repository.
absl::Status CheckSeesRun(Readers& readers, const Caller& caller, RunId run);

inline absl::Status CallerGone() { return absl::CancelledError("the caller has gone"); }

template <typename Message>
grpc::Status Reply(absl::StatusOr<Message> result, Message* response) {
  if (!result.ok()) return rpc::ToGrpc(result.status());
  if (const Bytes size = SizeOf(*result); size > kLargestMessage) {
    return rpc::ToGrpc(absl::OutOfRangeError(
        DescribeExcess("the reply", size, kLargestMessage, LargestPart(*result))));
  }
  *response = *std::move(result);
  return grpc::Status::OK;
}

}  // namespace buildml::server

#endif  // SERVER_API_GRPC_RPC_UTIL_H_
