#include "common/rpc/transfer.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "buildml/v1/blobs.grpc.pb.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/http/client.h"
#include "common/rpc/status.h"
#include "common/rpc/transfer_calls.h"
#include "common/rpc/transfer_parts.h"
#include "grpcpp/channel.h"

namespace buildml::rpc {
namespace {

absl::Status Cancelled() { return absl::CancelledError("the transfer was cancelled"); }

// Streams the blob from `offset` to `sink`. With `accept_url`, the server may give a URL in its
// bucket instead, which is returned; otherwise the result is empty.
absl::StatusOr<std::string> ReceiveFromServer(TransferCalls& calls, const v1::File& file,
                                              int64_t offset, bool accept_url,
                                              const ByteSink& sink) {
  v1::DownloadBlobRequest request;
  request.set_sha256(file.sha256());
  request.set_offset(offset);
  request.set_accept_url(accept_url);
  const auto stub = v1::BlobService::NewStub(calls.channel());
  const auto context = calls.NewContext();
  const auto stream = stub->DownloadBlob(context.get(), request);
  absl::Status status;
  std::string url;
  v1::DownloadBlobResponse piece;
  while (status.ok() && stream->Read(&piece)) {
    if (accept_url) url = piece.url();
    status = sink(piece.data());
  }
  if (!status.ok()) context->TryCancel();
  status.Update(FromGrpc(stream->Finish()));
  if (!status.ok()) return status;
  return url;
}

// Downloads from a bucket's `url` into `sink`, from `offset`. Only `sink`'s errors are returned;
// after a failed download the caller carries on from what arrived.
absl::Status ReceiveFromUrl(const std::string& url, int64_t offset, const ByteSink& sink) {
  absl::Status taken;
  http::Request request = {.url = url,
                           .sink = [&](absl::string_view piece) { return taken = sink(piece); }};
  request.cancelled = [&] { return !taken.ok() || !(taken = sink("")).ok(); };
  if (offset > 0) {
    request.headers = {absl::StrCat("Range: bytes=", offset, "-")};
    request.sink_status = 206;
  }
  http::Fetch(request).IgnoreError();
  return taken;
}

// Downloads the rest of `file` into `sink`, which must keep `size` at the bytes received so far.
// Uses the bucket while each try makes progress, and then the server, which can also say what is
// wrong.
absl::Status Receive(TransferCalls& calls, const v1::File& file, const int64_t& size,
                     const ByteSink& sink) {
  for (bool direct = true; size < file.size();) {
    const int64_t offset = size;
    ASSIGN_OR_RETURN(const std::string url, ReceiveFromServer(calls, file, offset, direct, sink));
    if (url.empty()) break;
    RETURN_IF_ERROR(ReceiveFromUrl(url, offset, sink));
    direct = size > offset;
  }
  return absl::OkStatus();
}

// Returns kDataLoss for a download with the wrong digest. First has the server verify its stored
// copy, which it drops if that is damaged.
absl::Status ReportWrongDigest(TransferCalls& calls, const v1::File& file) {
  v1::VerifyBlobRequest request;
  request.set_sha256(file.sha256());
  v1::VerifyBlobResponse response;
  absl::Status verdict = FromGrpc(v1::BlobService::NewStub(calls.channel())
                                      ->VerifyBlob(calls.NewContext().get(), request, &response));
  if (absl::IsDataLoss(verdict)) return verdict;
  return absl::DataLossError("the bytes received do not have the file's SHA-256");
}

absl::Status SendToServer(TransferCalls& calls, const v1::File& file, int fd, int64_t offset) {
  const auto stub = v1::BlobService::NewStub(calls.channel());
  const auto context = calls.NewContext();
  v1::UploadBlobResponse response;
  const auto stream = stub->UploadBlob(context.get(), &response);
  v1::UploadBlobRequest message;
  message.set_sha256(file.sha256());
  message.set_size(file.size());
  message.set_offset(offset);
  bool open = stream->Write(message);
  message.Clear();
  int64_t sent = offset;
  absl::Status read = StreamFile(fd, sent, [&](absl::string_view piece) {
    message.set_data(piece.data(), piece.size());
    open = open && stream->Write(message);
    sent += std::ssize(piece);
    return open && calls.Report(sent) ? absl::OkStatus() : Cancelled();
  });
  // Returns the local error only if the stream is still open. If the server closed it, the server's
  // status below says why.
  if (open && !read.ok()) {
    context->TryCancel();
    stream->Finish();
    return read;
  }
  stream->WritesDone();
  return FromGrpc(stream->Finish());
}

}  // namespace

absl::Status UploadBlob(const Connection& server, const v1::File& file, int fd,
                        const Progress& progress) {
  TransferCalls calls(server, progress);
  const auto stub = v1::BlobService::NewStub(calls.channel());
  v1::StatBlobRequest question;
  question.set_sha256(file.sha256());
  v1::StatBlobResponse held;
  RETURN_IF_ERROR(
      FromGrpc(stub->StatBlob(calls.NewContext(absl::Minutes(1)).get(), question, &held)));
  if (held.stored()) return absl::OkStatus();
  if (held.direct() && held.size() == 0 && file.size() > 0) {
    absl::Status status = SendToBucket(calls, file, fd);
    if (!absl::IsFailedPrecondition(status)) return status;
    LogWarning("sending ", file.path(), " through the server: ", status.message());
  }
  return SendToServer(calls, file, fd, held.size());
}

absl::Status DownloadBlob(const Connection& server, const v1::File& file, const Path& destination,
                          const Progress& progress) {
  if (!IsSha256(file.sha256())) return absl::InvalidArgumentError("a file has a malformed digest");
  TransferCalls calls(server, progress);
  const Path partial = PartialPath(file, destination);
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(partial, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW,
                                         file.executable() ? 0777 : 0666));
  Sha256 hash;
  int64_t size = 0;
  const ByteSink count = [&](absl::string_view piece) {
    hash.Update(piece);
    size += std::ssize(piece);
    return calls.Report(size) ? absl::OkStatus() : Cancelled();
  };
  absl::Status status = StreamFile(fd.get(), 0, count);
  if (status.ok() && size < file.size()) {
    status = Receive(calls, file, size, [&](absl::string_view piece) {
      if (size + std::ssize(piece) > file.size()) return ReportWrongDigest(calls, file);
      RETURN_IF_ERROR(WriteAll(fd.get(), piece));
      return count(piece);
    });
  }
  if (status.ok() && hash.Finish() != file.sha256()) {
    status = ReportWrongDigest(calls, file);
  }
  if (status.ok()) return Rename(partial, destination);
  if (size == 0 || absl::IsDataLoss(status)) unlink(partial.c_str());
  return Annotate(status, Printable(file.path()));
}

absl::Status UploadBlobs(const Connection& server, const BlobBytes& blobs,
                         const Progress& progress) {
  TransferCalls calls(server, progress);
  v1::UploadBlobsRequest request;
  request.mutable_blobs()->insert(blobs.begin(), blobs.end());
  v1::UploadBlobsResponse response;
  return FromGrpc(v1::BlobService::NewStub(calls.channel())
                      ->UploadBlobs(calls.NewContext().get(), request, &response));
}

absl::StatusOr<BlobBytes> DownloadBlobs(const Connection& server, const BlobSizes& sizes,
                                        const Progress& progress) {
  TransferCalls calls(server, progress);
  v1::DownloadBlobsRequest request;
  request.mutable_sizes()->insert(sizes.begin(), sizes.end());
  v1::DownloadBlobsResponse response;
  RETURN_IF_ERROR(FromGrpc(v1::BlobService::NewStub(calls.channel())
                               ->DownloadBlobs(calls.NewContext().get(), request, &response)));
  BlobBytes blobs;
  for (auto& [sha256, bytes] : *response.mutable_blobs()) blobs[sha256] = std::move(bytes);
  return blobs;
}

}  // namespace buildml::rpc
