#include "server/control/repo_commands.h"

#include <fcntl.h>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "server/artifacts/disk_space.h"
#include "server/control/default_branch.h"
#include "server/control/repo_credentials.h"
#include "server/control/repo_settings.h"
#include "server/plan/repo_names.h"
#include "server/store/repos.h"

namespace buildml::server {
namespace {

// A repository as it is about to be stored.
struct RepoChange {
  v1::Repo old;  // Empty for a new one.
  v1::Repo repo;
  // By kind; only those that change.
  std::map<std::string, std::string> sealed;
  // Where polling starts from, so that what is there already is not taken for a push.
  std::optional<Mirrors::Refs> refs;
};

absl::Status AskRemote(Core& core, const v1::RepoCredentials& given, RepoChange& change) {
  v1::Repo& repo = change.repo;
  ASSIGN_OR_RETURN(GitLogin login,
                   core.readers.Get(ReadGitLogin, core.vault, repo.name(), repo.url()));
  login.user = repo.git_user();
  if (given.has_git_token()) login.token = given.git_token();
  if (given.has_ssh_key()) login.ssh_key = given.ssh_key();
  const Mirrors::Remote remote = Mirrors::Remote::OfRepo(repo);
  ASSIGN_OR_RETURN(const std::string branch, core.mirrors.DefaultBranch(remote, &login));
  if (repo.default_branch().empty()) repo.set_default_branch(Printable(branch));
  FollowHead(branch, repo);
  if (IsPolled(repo) && (!IsPolled(change.old) || change.old.url() != repo.url())) {
    ASSIGN_OR_RETURN(change.refs, core.mirrors.ListRefs(remote, &login, nullptr));
  }
  return absl::OkStatus();
}

absl::Status PrepareChange(Core& core, const v1::RepoCredentials& given, bool ask_remote,
                           RepoChange& change) {
  v1::Repo& repo = change.repo;
  RETURN_IF_ERROR(SettleRepo(change.old, given, repo));
  for (const auto& [kind, value] : CredentialsByKind(given)) {
    ASSIGN_OR_RETURN(change.sealed[kind], SealCredential(core.vault, repo.name(), kind, value));
  }
  if (const absl::Status asked = ask_remote ? AskRemote(core, given, change) : absl::OkStatus();
      !asked.ok()) {
    return absl::FailedPreconditionError(asked.message());
  }
  if (repo.protected_refs().empty() && !repo.default_branch().empty()) {
    repo.add_protected_refs(repo.default_branch());
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Repo> ReadRepoOrEmpty(Database& database, const std::string& name) {
  absl::StatusOr<v1::Repo> repo = ReadRepo(database, name);
  if (absl::IsNotFound(repo.status())) return v1::Repo();
  return repo;
}

absl::Status CheckNameWasNotAnothers(Database& database, const v1::Repo& repo) {
  ASSIGN_OR_RETURN(const std::string url, UrlOfRemovedRepo(database, repo.name()));
  if (url.empty() || CanonicalUrl(url) == CanonicalUrl(repo.url())) return absl::OkStatus();
  return absl::AlreadyExistsError(absl::StrCat(
      repo.name(), " was the name of ", url, ", and its history, caches and rights would pass to ",
      "this repository; choose another name, or add --replace if it is the same one"));
}

bool SameSettings(const v1::Repo& a, const v1::Repo& b) {
  return a.SerializeAsString() == b.SerializeAsString();
}

absl::StatusOr<v1::Repo> StoreChange(Core& core, const RepoChange& change) {
  const std::string& name = change.repo.name();
  RETURN_IF_ERROR(core.loop.Call([&](Turn& turn) -> absl::Status {
    ASSIGN_OR_RETURN(const v1::Repo stored, ReadRepoOrEmpty(turn.database, name));
    if (!SameSettings(stored, change.old) && !SameSettings(stored, change.repo)) {
      return absl::AbortedError(absl::StrCat(name, " was changed meanwhile; try again"));
    }
    for (const auto& [kind, sealed] : change.sealed) {
      RETURN_IF_ERROR(SaveSealedCredential(turn.database, name, kind, sealed));
    }
    if (change.refs) RETURN_IF_ERROR(SavePolledRefs(turn.database, name, *change.refs));
    return SaveRepo(turn.database, change.repo);
  }));
  core.notifier.Notify(kReposTopic);
  return change.repo;
}

}  // namespace

absl::StatusOr<v1::Repo> AddRepo(Core& core, const v1::AddRepoRequest& request) {
  RepoChange change = {.repo = request.repo()};
  const std::string& name = request.repo().name();
  RETURN_IF_ERROR(CheckRepoName(name));
  ASSIGN_OR_RETURN(change.old, core.readers.Get(ReadRepoOrEmpty, name));
  if (change.old.name().empty() && !request.replace()) {
    RETURN_IF_ERROR(core.readers.Read(
        [&](Database& database) { return CheckNameWasNotAnothers(database, request.repo()); }));
  }
  change.repo.clear_default_branch();
  if (request.replace()) KeepRestrictions(change.old, change.repo);
  RETURN_IF_ERROR(PrepareChange(core, request.credentials(), /*ask_remote=*/true, change));
  if (!change.old.name().empty() && !request.replace() && !SameSettings(change.old, change.repo)) {
    return absl::AlreadyExistsError(
        absl::StrCat(name, " is registered with other settings; use --replace to change them"));
  }
  return StoreChange(core, change);
}

absl::StatusOr<v1::Repo> UpdateRepo(Core& core, const v1::UpdateRepoRequest& request) {
  RepoChange change;
  ASSIGN_OR_RETURN(change.old, core.readers.Get(ReadRepo, request.repo().name()));
  ASSIGN_OR_RETURN(change.repo, WithUpdate(change.old, request));
  // Taking a grant or a credential away must work while the remote is down.
  const v1::RepoCredentials& given = request.credentials();
  const bool ask_remote = change.repo.url() != change.old.url() || !given.git_token().empty() ||
                          !given.ssh_key().empty() ||
                          (IsPolled(change.repo) && !IsPolled(change.old));
  RETURN_IF_ERROR(PrepareChange(core, given, ask_remote, change));
  return StoreChange(core, change);
}

absl::Status RemoveRepo(Core& core, const std::string& name) {
  RETURN_IF_ERROR(core.loop.Call([&](Turn& turn) -> absl::Status {
    ASSIGN_OR_RETURN(const std::vector<RunId> live, ListLiveRunsOfRepo(turn.database, name));
    RETURN_IF_ERROR(DeleteRepo(turn.database, name));
    // They would go on to store results under the name.
    for (const RunId id : live) {
      turn.scheduler.Cancel(id, {}, turn.now, "its repository was removed");
    }
    return absl::OkStatus();
  }));
  core.notifier.Notify(kReposTopic);
  return absl::OkStatus();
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

absl::Status ReceiveTree(Core& core, const std::function<bool(v1::UploadTreeRequest&)>& next,
                         const std::function<absl::Status(const std::string&)>& permit) {
  v1::UploadTreeRequest message;
  if (!next(message)) return absl::InvalidArgumentError("the stream is empty");
  const std::string repository = message.repository();
  RETURN_IF_ERROR(permit(repository));
  RETURN_IF_ERROR(CheckRoomForRuns(core.data_dir));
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
