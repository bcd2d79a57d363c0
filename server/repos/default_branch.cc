#include "server/repos/default_branch.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/repos/repo_commands.h"
#include "server/storage/db/repos.h"
#include "server/storage/git/remote.h"

namespace buildml::server {
namespace {

// Whether `repo` is somebody's local clone in which `head` is merely checked out, and so is not a
// new default branch. False if the reflog shows that the default branch was renamed to `head`.
bool IsOnlyCheckedOut(const v1::Repo& repo, const std::string& head) {
  const Path git_folder = Path(std::string(absl::StripPrefix(repo.url(), "file://"))) / ".git";
  if (!IsLocalUrl(repo.url()) || !Exists(git_folder)) return false;
  const std::string branch = "refs/heads/" + head;
  const std::string renamed =
      absl::StrCat("renamed refs/heads/", repo.default_branch(), " to ", branch, "\n");
  const absl::StatusOr<std::string> log =
      git::Repository(git_folder).Git({"log", "--walk-reflogs", "--format=%gs", branch, "--"});
  return !log.ok() || !absl::StrContains(*log, renamed);
}

void ChangeDefaultBranch(const std::string& branch, v1::Repo& repo) {
  const std::string& old = repo.default_branch();
  for (std::string& pattern : *repo.mutable_protected_refs()) {
    if (pattern == old || pattern == "refs/heads/" + old) pattern = branch;
  }
  if (repo.protected_refs().empty()) repo.add_protected_refs(branch);
  repo.set_default_branch(branch);
}

}  // namespace

void FollowHead(const std::string& head, v1::Repo& repo) {
  if (head.empty() || Printable(head) == repo.default_branch()) return;
  if (!repo.default_branch().empty() && IsOnlyCheckedOut(repo, head)) return;
  ChangeDefaultBranch(Printable(head), repo);
}

absl::StatusOr<v1::Repo> DefaultBranches::Refresh(const std::string& repository,
                                                  const Cancelled& cancelled,
                                                  RepoRemote::Tries tries) {
  ASSIGN_OR_RETURN(const v1::Repo old, readers_.Get(ReadRepo, repository));
  ASSIGN_OR_RETURN(const std::string head,
                   RepoRemote(calls_, mirrors_, old, cancelled, tries).DefaultBranch());
  v1::Repo repo = old;
  FollowHead(head, repo);
  const std::string branch = repo.default_branch();
  if (branch == old.default_branch()) return repo;
  RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) -> absl::Status {
    // Read again, since an admin or another run may have changed it meanwhile.
    ASSIGN_OR_RETURN(repo, ReadRepo(ctx.database, repository));
    if (repo.url() != old.url() || repo.default_branch() != old.default_branch()) {
      return absl::OkStatus();
    }
    LogInfo("the default branch of ", repository, " is ", branch, " in place of ",
            old.default_branch());
    ChangeDefaultBranch(branch, repo);
    return SaveRepo(ctx.database, repo);
  }));
  notifier_.Notify(kReposTopic);
  return repo;
}

absl::Status DefaultBranches::RefreshFor(const v1::RunRequest& request,
                                         const Cancelled& cancelled) {
  const std::string& ref = request.repo_ref().ref();
  const bool is_no_branch =
      git::IsObjectId(ref) || (ref.starts_with("refs/") && !ref.starts_with("refs/heads/"));
  if (!request.has_repo_ref() || is_no_branch) return absl::OkStatus();
  return Refresh(request.repo_ref().repository(), cancelled, RepoRemote::Tries::kSeveral).status();
}

}  // namespace buildml::server
