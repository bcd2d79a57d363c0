// Sending an artifact straight to the server's bucket, a few parts at a time.

#ifndef COMMON_RPC_TRANSFER_PARTS_H_
#define COMMON_RPC_TRANSFER_PARTS_H_

#include "common/rpc/transfer_calls.h"

namespace buildml::rpc {

// Makes one try at sending a file straight to the bucket. kFailedPrecondition: the bucket took
// nothing from this machine, so the file should go through the server.
absl::Status SendToBucket(TransferCalls& calls, const v1::File& file, int fd);

}  // namespace buildml::rpc

#endif  // COMMON_RPC_TRANSFER_PARTS_H_
