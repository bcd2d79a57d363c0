// Moving artifacts to and from the server in bounded memory. Each call is one try; calling again
// after kUnavailable or kAborted goes on from where the bytes stopped. A server with a bucket has
// the bytes go straight there and back, unless this machine cannot reach it.

#ifndef COMMON_RPC_TRANSFER_H_
#define COMMON_RPC_TRANSFER_H_

#include <functional>

#include "absl/status/status.h"
#include "buildml/v1/work.pb.h"
#include "common/api/blob_batch.h"
#include "common/rpc/connection.h"

namespace buildml::rpc {

// Told how many bytes of the file are done, by one thread at a time, and also while nothing moves.
// Returning false cancels the transfer.
using Progress = std::function<bool(int64_t)>;

// Sends the file open at `fd` unless the server already has `file`'s digest.
absl::Status UploadBlob(const Connection& server, const v1::File& file, int fd,
                        const Progress& progress);

// Fetches `file` to `destination`, which appears only whole, verified and with its mode. The bytes
// gather beside it under a hidden name. A wrong digest is kDataLoss, and they are dropped.
absl::Status DownloadBlob(const Connection& server, const v1::File& file, const Path& destination,
                          const Progress& progress);

// Send and fetch one batch of small blobs, through the server, as BlobService describes.
absl::Status UploadBlobs(const Connection& server, const BlobBytes& blobs,
                         const Progress& progress);
absl::StatusOr<BlobBytes> DownloadBlobs(const Connection& server, const BlobSizes& sizes,
                                        const Progress& progress);

}  // namespace buildml::rpc

#endif  // COMMON_RPC_TRANSFER_H_
