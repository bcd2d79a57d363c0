#include "server/control/repo_commands.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/plan/submission.h"
#include "server/store/repos.h"

namespace buildml::server {

absl::StatusOr<v1::Repo> AddRepo(Core& core, const v1::AddRepoRequest& request) {
  v1::Repo repo = request.repo();
  RETURN_IF_ERROR(CheckRepoName(repo.name()));
  RETURN_IF_ERROR(CheckUrlToRegister(repo.url()));
  for (const std::string& pattern : repo.protected_refs()) {
    if (!pattern.empty() && Printable(pattern) == pattern && pattern[0] != '!') continue;
    return absl::InvalidArgumentError(absl::StrCat("\"", pattern, "\" is not a pattern of refs"));
  }
  const absl::StatusOr<std::string> branch =
      core.mirrors.DefaultBranch(Mirrors::Remote::OfRepo(repo));
  if (!branch.ok()) return absl::FailedPreconditionError(branch.status().message());
  repo.set_default_branch(Printable(*branch));
  if (repo.protected_refs().empty() && !branch->empty()) {
    repo.add_protected_refs(repo.default_branch());
  }
  RETURN_IF_ERROR(core.loop.Call([&](Turn& turn) {
    const absl::StatusOr<v1::Repo> known = ReadRepo(turn.database, repo.name());
    if (known.ok() && !request.replace() &&
        known->SerializeAsString() != repo.SerializeAsString()) {
      return absl::AlreadyExistsError(absl::StrCat(
          repo.name(), " is registered with other settings; use --replace to change them"));
    }
    return SaveRepo(turn.database, repo);
  }));
  return repo;
}

absl::StatusOr<v1::IdentifyTreeResponse> DescribeTree(Core& core,
                                                      const v1::IdentifyTreeRequest& request) {
  v1::IdentifyTreeResponse response;
  ASSIGN_OR_RETURN(*response.mutable_repository(), core.readers.Get(IdentifyTree, request));
  const absl::StatusOr<git::Repository> mirror =
      core.mirrors.Open(Mirrors::MirrorOf(response.repository()));
  if (!mirror.ok()) return response;
  ASSIGN_OR_RETURN(const git::Holdings holdings, mirror->ListHoldings());
  v1::GitHoldings& out = *response.mutable_holdings();
  out.mutable_commits()->Assign(holdings.commits.begin(), holdings.commits.end());
  out.mutable_shallow()->Assign(holdings.shallow.begin(), holdings.shallow.end());
  return response;
}

absl::Status ReceiveTree(Core& core, const std::function<bool(v1::UploadTreeRequest&)>& next) {
  v1::UploadTreeRequest message;
  if (!next(message)) return absl::InvalidArgumentError("the stream is empty");
  const std::string repository = message.repository();
  const std::vector<std::string> tips(message.tips().begin(), message.tips().end());
  const std::vector<std::string> shallow(message.shallow().begin(), message.shallow().end());
  RETURN_IF_ERROR(core.readers.Read(
      [&](Database& database) { return CheckTreeRepository(database, repository); }));

  ASSIGN_OR_RETURN(const TempDir scratch, core.mirrors.Scratch());
  ASSIGN_OR_RETURN(const Fd pack, OpenFile(scratch.path() / "pack", O_RDWR | O_CREAT));
  const Bytes limit = core.settings.scheduler.max_artifact;
  Bytes size;
  do {
    size += Bytes(std::ssize(message.data()));
    if (size > limit) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the working tree is larger than ", FormatBytes(limit), " (limits.artifact_size)"));
    }
    RETURN_IF_ERROR(WriteAll(pack.get(), message.data()));
  } while (next(message));
  absl::Status status =
      core.mirrors.Import(Mirrors::MirrorOf(repository), pack.get(), tips, shallow);
  if (!absl::IsUnknown(status)) return status;
  return absl::InvalidArgumentError(absl::StrCat("git refused the pack: ", status.message()));
}

}  // namespace buildml::server
