#include "server/repos/tree_uploads.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "server/plan/jobs/repo_names.h"
#include "server/storage/blobs/disk_space.h"

namespace buildml::server {

absl::StatusOr<v1::IdentifyTreeResponse> TreeUploads::Describe(
    const v1::IdentifyTreeRequest& request) {
  v1::IdentifyTreeResponse response;
  ASSIGN_OR_RETURN(*response.mutable_repository(), readers_.Get(IdentifyTree, request));
  const absl::StatusOr<git::Repository> mirror =
      mirrors_.Open(Mirrors::MirrorOf(response.repository()));
  if (!mirror.ok()) return response;
  ASSIGN_OR_RETURN(const git::Inventory holdings, mirror->ListInventory());
  v1::GitHoldings& out = *response.mutable_holdings();
  out.mutable_commits()->Assign(holdings.commits.begin(), holdings.commits.end());
  out.mutable_shallow()->Assign(holdings.shallow.begin(), holdings.shallow.end());
  return response;
}

absl::Status TreeUploads::Receive(const std::function<bool(v1::UploadTreeRequest&)>& next,
                                  const std::function<absl::Status(const std::string&)>& permit) {
  v1::UploadTreeRequest message;
  if (!next(message)) return absl::InvalidArgumentError("the stream is empty");
  const std::string repository = message.repository();
  RETURN_IF_ERROR(permit(repository));
  RETURN_IF_ERROR(CheckRoomForRuns(data_dir_));
  const std::vector<std::string> tips(message.tips().begin(), message.tips().end());
  const std::vector<std::string> shallow(message.shallow().begin(), message.shallow().end());
  RETURN_IF_ERROR(
      readers_.Read([&](Database& database) { return CheckTreeRepository(database, repository); }));

  ASSIGN_OR_RETURN(const TempDir scratch, mirrors_.Scratch());
  ASSIGN_OR_RETURN(const Fd pack, OpenFile(scratch.path() / "pack", O_RDWR | O_CREAT));
  const Bytes limit = size_limit_;
  Bytes size;
  do {
    size += Bytes(std::ssize(message.data()));
    if (size > limit) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the working tree is larger than ", FormatBytes(limit), " (limits.artifact_size)"));
    }
    RETURN_IF_ERROR(WriteAll(pack.get(), message.data()));
  } while (next(message));
  absl::Status status = mirrors_.Import(Mirrors::MirrorOf(repository), pack.get(), tips, shallow);
  if (!absl::IsUnknown(status)) return status;
  return absl::InvalidArgumentError(absl::StrCat("git refused the pack: ", status.message()));
}

}  // namespace buildml::server
