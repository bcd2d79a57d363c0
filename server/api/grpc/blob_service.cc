#include "server/api/grpc/blob_service.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "buildml/v1/blobs.grpc.pb.h"
#include "common/api/blob_batch.h"
#include "common/base/digest.h"
#include "server/agents/assignments.h"
#include "server/api/grpc/rpc_util.h"
#include "server/storage/blobs/blob_batches.h"

namespace buildml::server {
namespace {

absl::Status CheckBatch(size_t count, Bytes total) {
  if (count <= kMaxBatchBlobs && total <= kMaxBatchBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("one call may move up to ", kMaxBatchBlobs,
                                                 " blobs, of ", FormatBytes(kMaxBatchBytes),
                                                 " in all"));
}

class BlobCalls final : public v1::BlobService::Service {
 public:
  using Context = grpc::ServerContext;

  BlobCalls(BlobStore& blobs, Assignments& assignments, const Access& access, Metrics& metrics,
            Bytes max_artifact)
      : blobs_(blobs),
        batches_(blobs),
        assignments_(assignments),
        access_(access),
        metrics_(metrics),
        max_artifact_(max_artifact) {}

  grpc::Status StatBlob(Context* context, const v1::StatBlobRequest* request,
                        v1::StatBlobResponse* response) override {
    return rpc::ToGrpc(Stat(CallerOf(context), request->sha256(), *response));
  }

  grpc::Status UploadBlob(Context* context, grpc::ServerReader<v1::UploadBlobRequest>* reader,
                          v1::UploadBlobResponse*) override {
    return rpc::ToGrpc(Upload(CallerOf(context), *reader));
  }

  grpc::Status UploadBlobs(Context* context, const v1::UploadBlobsRequest* request,
                           v1::UploadBlobsResponse*) override {
    return rpc::ToGrpc(
        UploadBatch(CallerOf(context), *request, [context] { return context->IsCancelled(); }));
  }

  grpc::Status PrepareUpload(Context* context, const v1::PrepareUploadRequest* request,
                             v1::PrepareUploadResponse* response) override {
    return rpc::ToGrpc(Prepare(CallerOf(context), *request, *response));
  }

  grpc::Status FinishUpload(Context* context, const v1::FinishUploadRequest* request,
                            v1::FinishUploadResponse*) override {
    absl::Status status = CheckDirectUpload(CallerOf(context), request->sha256(), request->size());
    if (status.ok()) {
      status = blobs_.FinishUpload(request->sha256(), request->size(),
                                   [context] { return context->IsCancelled(); });
    }
    return rpc::ToGrpc(status);
  }

  grpc::Status DownloadBlob(Context* context, const v1::DownloadBlobRequest* request,
                            grpc::ServerWriter<v1::DownloadBlobResponse>* writer) override {
    return rpc::ToGrpc(Download(CallerOf(context), *request, *writer));
  }

  grpc::Status DownloadBlobs(Context* context, const v1::DownloadBlobsRequest* request,
                             v1::DownloadBlobsResponse* response) override {
    return rpc::ToGrpc(DownloadBatch(
        CallerOf(context), *request, [context] { return context->IsCancelled(); }, *response));
  }

  grpc::Status VerifyBlob(Context* context, const v1::VerifyBlobRequest* request,
                          v1::VerifyBlobResponse*) override {
    absl::Status status = CheckReads(CallerOf(context), request->sha256());
    if (status.ok()) status = blobs_.Verify(request->sha256());
    return rpc::ToGrpc(status);
  }

 private:
  // A user may read the files of the repositories that it sees, and an agent its attempts' inputs.
  absl::Status CheckReads(const Caller& caller, const std::string& sha256) const {
    return kReaders.Has(caller.role) ? access_.CheckUserReadsBlob(caller, sha256)
                                     : assignments_.CheckInput(caller, sha256);
  }

  // An admin may upload, and ask how far an upload came. So may an agent while it has an attempt.
  absl::Status CheckWrites(const Caller& caller) const {
    return caller.is_admin() ? absl::OkStatus() : assignments_.CheckAnyAttempt(caller);
  }

  absl::Status CheckUpload(const Caller& caller, int64_t size) const {
    RETURN_IF_ERROR(CheckWrites(caller));

    if (size >= 0 && Bytes(size) <= max_artifact_) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "an artifact may hold up to ", FormatBytes(max_artifact_), " (limits.artifact_size)"));
  }

  // Allows an upload straight to the bucket only if MayName holds. Other callers must prove with
  // UploadBlob that they have the bytes, since a direct upload of a stored blob sends nothing.
  absl::Status CheckDirectUpload(const Caller& caller, const std::string& sha256, int64_t size) {
    RETURN_IF_ERROR(CheckUpload(caller, size));
    ASSIGN_OR_RETURN(const bool may_name, assignments_.MayName(caller, sha256));
    return may_name ? absl::OkStatus()
                    : absl::FailedPreconditionError("this file must be sent with UploadBlob");
  }

  absl::Status Stat(const Caller& caller, const std::string& sha256,
                    v1::StatBlobResponse& response) {
    RETURN_IF_ERROR(CheckWrites(caller));
    ASSIGN_OR_RETURN(const BlobStore::Progress held, blobs_.ProtectUpload(sha256));
    ASSIGN_OR_RETURN(const bool may_name, assignments_.MayName(caller, sha256));
    if (!may_name) {
      if (assignments_.HasBegunUpload(caller, sha256)) {
        response.set_size(blobs_.Received(sha256));
      }
      return absl::OkStatus();
    }
    response.set_stored(held.stored);
    response.set_size(held.size);
    response.set_direct(blobs_.TakesDirectUploads());
    return absl::OkStatus();
  }

  absl::Status Upload(const Caller& caller, grpc::ServerReader<v1::UploadBlobRequest>& reader) {
    v1::UploadBlobRequest message;
    const bool has_message = reader.Read(&message);
    RETURN_IF_ERROR(CheckUpload(caller, message.size()));
    if (!has_message) return absl::InvalidArgumentError("the stream is empty");
    const std::string sha256 = message.sha256();

    ASSIGN_OR_RETURN(const bool may_name, assignments_.MayName(caller, sha256));
    if (!may_name && message.offset() == 0) assignments_.OnUploadBegun(caller, sha256);
    if (!may_name && !assignments_.HasBegunUpload(caller, sha256)) {
      return absl::AbortedError("the upload goes on from byte 0");
    }
    bool is_first = true;
    const auto next = [&]() -> std::optional<std::string> {
      if (!std::exchange(is_first, false) && !reader.Read(&message)) return std::nullopt;
      metrics_.CountUpload(Bytes(std::ssize(message.data())));
      return std::move(*message.mutable_data());
    };
    RETURN_IF_ERROR(blobs_.Write(sha256, message.size(), message.offset(), next));
    return may_name ? absl::OkStatus() : assignments_.OnUploaded(caller, {sha256});
  }

  absl::Status UploadBatch(const Caller& caller, const v1::UploadBlobsRequest& request,
                           const BlobBatches::Cancelled& cancelled) {
    RETURN_IF_ERROR(CheckWrites(caller));
    Bytes total;
    for (const auto& [sha256, bytes] : request.blobs()) total += Bytes(std::ssize(bytes));
    RETURN_IF_ERROR(CheckBatch(request.blobs().size(), total));
    std::map<std::string, absl::string_view> blobs;
    // The blobs that the caller may name only because it has sent them.
    std::vector<std::string> earned;
    for (const auto& [sha256, bytes] : request.blobs()) {
      if (!IsSha256(sha256)) return absl::InvalidArgumentError("a digest is malformed");
      RETURN_IF_ERROR(CheckUpload(caller, std::ssize(bytes)));
      ASSIGN_OR_RETURN(const bool may_name, assignments_.MayName(caller, sha256));
      if (!may_name) earned.push_back(sha256);
      blobs[sha256] = bytes;
    }
    metrics_.CountUpload(total);
    RETURN_IF_ERROR(batches_.Write(blobs, cancelled));
    return earned.empty() ? absl::OkStatus() : assignments_.OnUploaded(caller, earned);
  }

  absl::Status DownloadBatch(const Caller& caller, const v1::DownloadBlobsRequest& request,
                             const BlobBatches::Cancelled& cancelled,
                             v1::DownloadBlobsResponse& response) {
    Bytes total;
    for (const auto& [sha256, size] : request.sizes()) {
      total += std::clamp(Bytes(size), Bytes(0), kMaxBatchBytes + Bytes(1));
    }
    RETURN_IF_ERROR(CheckBatch(request.sizes().size(), total));
    BlobSizes allowed;
    for (const auto& [sha256, size] : request.sizes()) {
      if (CheckReads(caller, sha256).ok()) allowed[sha256] = size;
    }
    ASSIGN_OR_RETURN(BlobBytes blobs, batches_.Read(allowed, cancelled));
    for (auto& [sha256, bytes] : blobs) {
      metrics_.CountDownload(Bytes(std::ssize(bytes)));
      (*response.mutable_blobs())[sha256] = std::move(bytes);
    }
    return absl::OkStatus();
  }

  absl::Status Prepare(const Caller& caller, const v1::PrepareUploadRequest& request,
                       v1::PrepareUploadResponse& response) {
    RETURN_IF_ERROR(CheckDirectUpload(caller, request.sha256(), request.size()));
    ASSIGN_OR_RETURN(const DirectUpload upload,
                     blobs_.PrepareUpload(request.sha256(), request.size()));
    response.set_received_bytes(upload.received);
    for (const SignedPart& missing : upload.missing) {
      v1::UploadPart& part = *response.add_parts();
      part.set_offset(missing.offset);
      part.set_size(missing.size);
      part.set_url(missing.url);
    }
    return absl::OkStatus();
  }

  absl::Status Download(const Caller& caller, const v1::DownloadBlobRequest& request,
                        grpc::ServerWriter<v1::DownloadBlobResponse>& writer) {
    RETURN_IF_ERROR(CheckReads(caller, request.sha256()));
    v1::DownloadBlobResponse message;
    const auto send = [&] { return writer.Write(message) ? absl::OkStatus() : CallerGone(); };
    if (request.accept_url()) {
      ASSIGN_OR_RETURN(const auto url, blobs_.DownloadUrl(request.sha256(), ""));
      message.set_url(url.value_or(""));
      if (url) return send();
    }
    return blobs_.Read(request.sha256(), request.offset(), [&](absl::string_view bytes) {
      metrics_.CountDownload(Bytes(std::ssize(bytes)));
      message.set_data(bytes.data(), bytes.size());
      return send();
    });
  }

  BlobStore& blobs_;
  BlobBatches batches_;
  Assignments& assignments_;
  const Access& access_;
  Metrics& metrics_;
  const Bytes max_artifact_;
};

}  // namespace

void AddBlobService(BlobStore& blobs, Assignments& assignments, const Access& access,
                    Metrics& metrics, Bytes max_artifact, ServiceRegistry& services) {
  constexpr Roles kUploaders = kAdmins | kAgents;
  constexpr Roles kDownloaders = kReaders | kAgents;
  services.Add<v1::BlobService>(
      std::make_unique<BlobCalls>(blobs, assignments, access, metrics, max_artifact),
      {{"StatBlob", kUploaders},
       {"UploadBlob", kUploaders},
       {"UploadBlobs", kUploaders},
       {"PrepareUpload", kUploaders},
       {"FinishUpload", kUploaders},
       {"DownloadBlob", kDownloaders},
       {"DownloadBlobs", kDownloaders},
       {"VerifyBlob", kDownloaders}});
}

}  // namespace buildml::server
