#include "common/rpc/transfer_parts.h"

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "buildml/v1/blobs.grpc.pb.h"
#include "common/base/parallel.h"
#include "common/base/status.h"
#include "common/http/client.h"
#include "common/rpc/status.h"
#include "grpcpp/channel.h"

namespace buildml::rpc {
namespace {

// How many parts are uploaded at once. One connection to a hosted bucket seldom fills a fast link.
constexpr size_t kPartConnections = 4;

absl::Status PutPart(const v1::UploadPart& part, int fd, const std::function<bool()>& cancelled) {
  const Bytes size(part.size());
  const absl::StatusOr<http::Reply> reply =
      http::Fetch({.method = http::Request::Method::kPut,
                   .url = part.url(),
                   .open_body = http::FileSlice(fd, part.offset(), size),
                   .body_size = size,
                   .cancelled = cancelled});
  if (absl::IsUnavailable(reply.status()) || absl::IsFailedPrecondition(reply.status())) {
    return absl::UnavailableError(absl::StrCat("the bucket: ", reply.status().message()));
  }
  RETURN_IF_ERROR(reply.status());
  if (reply->status / 100 == 2) return absl::OkStatus();
  // A 404 means that another agent has finished the same blob, or the server has dropped the
  // upload.
  if (reply->status == 404) return absl::AbortedError("the bucket no longer has the upload");
  return absl::UnavailableError(absl::StrCat("the bucket answered HTTP ", reply->status));
}

absl::Status PutParts(const v1::PrepareUploadResponse& plan, int fd, TransferCalls& calls) {
  struct {
    absl::Mutex mutex;
    int64_t bytes ABSL_GUARDED_BY(mutex) = 0;
  } sent;
  const std::function<bool()> cancelled = [&] {
    const absl::MutexLock lock(&sent.mutex);
    return !calls.Report(plan.received_bytes() + sent.bytes);
  };
  absl::Status status = InParallel(plan.parts().size(), kPartConnections, [&](size_t index) {
    const v1::UploadPart& part = plan.parts(static_cast<int>(index));
    absl::Status put = PutPart(part, fd, cancelled);
    const absl::MutexLock lock(&sent.mutex);
    if (put.ok()) sent.bytes += part.size();
    return put;
  });
  const absl::MutexLock lock(&sent.mutex);
  if (plan.received_bytes() + sent.bytes > 0 || !absl::IsUnavailable(status)) return status;
  return absl::FailedPreconditionError(status.message());
}

}  // namespace

absl::Status SendToBucket(TransferCalls& calls, const v1::File& file, int fd) {
  const auto stub = v1::BlobService::NewStub(calls.channel());
  v1::PrepareUploadRequest request;
  request.set_sha256(file.sha256());
  request.set_size(file.size());
  for (int64_t received = -1;;) {
    v1::PrepareUploadResponse plan;
    RETURN_IF_ERROR(
        FromGrpc(stub->PrepareUpload(calls.NewContext(absl::Minutes(2)).get(), request, &plan)));
    if (plan.parts().empty()) break;
    if (plan.received_bytes() <= received) {
      return absl::AbortedError("the bucket has not kept the parts that it was sent");
    }
    received = plan.received_bytes();
    RETURN_IF_ERROR(PutParts(plan, fd, calls));
  }
  v1::FinishUploadRequest finish;
  finish.set_sha256(file.sha256());
  finish.set_size(file.size());
  v1::FinishUploadResponse response;
  // Repeats FinishUpload with a short deadline during the minutes that verifying a large blob
  // takes. The server keeps verifying between calls.
  while (calls.Report(file.size())) {
    absl::Status status =
        FromGrpc(stub->FinishUpload(calls.NewContext(absl::Seconds(10)).get(), finish, &response));
    if (!absl::IsDeadlineExceeded(status)) return status;
  }
  return absl::CancelledError("the transfer was cancelled");
}

}  // namespace buildml::rpc
