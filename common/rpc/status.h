// Between gRPC's statuses and Abseil's, which share their codes.

#ifndef COMMON_RPC_STATUS_H_
#define COMMON_RPC_STATUS_H_

#include <grpcpp/support/status.h>

#include "absl/status/status.h"

namespace buildml::rpc {

// Converts a status. A message too long for gRPC's headers is cut at a line's end, with a note of
// the cut.
grpc::Status ToGrpc(const absl::Status& status);
absl::Status FromGrpc(const grpc::Status& status);

}  // namespace buildml::rpc

#endif  // COMMON_RPC_STATUS_H_
