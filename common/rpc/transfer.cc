#include "common/rpc/transfer.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "buildml/v1/blobs.grpc.pb.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/rpc/status.h"
#include "grpcpp/channel.h"

namespace buildml::rpc {
namespace {

absl::Status Cancelled() { return absl::CancelledError("the transfer was cancelled"); }

absl::Status Receive(const Connection& server, const v1::File& file, int64_t offset,
                     const ByteSink& sink) {
  v1::DownloadBlobRequest request;
  request.set_sha256(file.sha256());
  request.set_offset(offset);
  const auto stub = v1::BlobService::NewStub(server.channel());
  const auto context = server.NewContext();
  const auto stream = stub->DownloadBlob(context.get(), request);
  absl::Status status;
  v1::DownloadBlobResponse piece;
  while (status.ok() && stream->Read(&piece)) status = sink(piece.data());
  if (!status.ok()) context->TryCancel();
  status.Update(FromGrpc(stream->Finish()));
  return status;
}

}  // namespace

absl::Status UploadBlob(const Connection& server, const v1::File& file, int fd,
                        const Progress& progress) {
  const auto stub = v1::BlobService::NewStub(server.channel());
  v1::StatBlobRequest question;
  question.set_sha256(file.sha256());
  v1::StatBlobResponse held;
  RETURN_IF_ERROR(
      FromGrpc(stub->StatBlob(server.NewContext(absl::Minutes(1)).get(), question, &held)));
  if (held.stored()) return absl::OkStatus();

  const auto context = server.NewContext();
  v1::UploadBlobResponse response;
  const auto stream = stub->UploadBlob(context.get(), &response);
  v1::UploadBlobRequest message;
  message.set_sha256(file.sha256());
  message.set_size(file.size());
  message.set_offset(held.size());
  bool open = stream->Write(message);
  message.Clear();
  int64_t sent = held.size();
  absl::Status read = StreamFile(fd, sent, [&](absl::string_view piece) {
    message.set_data(piece.data(), piece.size());
    open = open && stream->Write(message);
    sent += std::ssize(piece);
    return open && progress(sent) ? absl::OkStatus() : Cancelled();
  });
  // When the server closed the stream, its own status says why.
  if (open && !read.ok()) {
    context->TryCancel();
    stream->Finish();
    return read;
  }
  stream->WritesDone();
  return FromGrpc(stream->Finish());
}

absl::Status DownloadBlob(const Connection& server, const v1::File& file, const Path& destination,
                          const Progress& progress) {
  if (!IsSha256(file.sha256())) return absl::InvalidArgumentError("a file has a malformed digest");
  const Path partial = destination.parent_path() /
                       absl::StrCat(".", file.sha256(), file.executable() ? ".x" : "", ".part");
  ASSIGN_OR_RETURN(const Fd fd, OpenFile(partial, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW,
                                         file.executable() ? 0777 : 0666));
  Sha256 hash;
  int64_t size = 0;
  const ByteSink count = [&](absl::string_view piece) {
    hash.Update(piece);
    size += std::ssize(piece);
    return progress(size) ? absl::OkStatus() : Cancelled();
  };
  absl::Status status = StreamFile(fd.get(), 0, count);
  if (status.ok() && size < file.size()) {
    status = Receive(server, file, size, [&](absl::string_view piece) {
      RETURN_IF_ERROR(WriteAll(fd.get(), piece));
      return count(piece);
    });
  }
  if (status.ok() && hash.Finish() != file.sha256()) {
    status = absl::DataLossError("the bytes received do not have the file's SHA-256");
  }
  if (status.ok()) return Rename(partial, destination);
  if (size == 0 || absl::IsDataLoss(status)) unlink(partial.c_str());
  return Annotate(status, Printable(file.path()));
}

}  // namespace buildml::rpc
