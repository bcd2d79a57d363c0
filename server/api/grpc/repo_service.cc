#include "server/api/grpc/repo_service.h"

#include <optional>

#include "absl/algorithm/container.h"
#include "buildml/v1/repos.grpc.pb.h"
#include "server/api/grpc/paging.h"
#include "server/api/grpc/rpc_util.h"
#include "server/repos/repo_commands.h"
#include "server/storage/db/repos.h"
#include "server/storage/git/lfs_store.h"

namespace buildml::server {
namespace {

absl::StatusOr<v1::ListReposResponse> ListVisibleRepos(Readers& readers, const Caller& caller,
                                                       const v1::ListReposRequest& request) {
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  ASSIGN_OR_RETURN(
      std::vector<v1::Repo> repos,
      readers.Get(ListRepos, page.after, caller.SeesEverything() ? page.size + 1 : -1));
  std::erase_if(repos, [&caller](const v1::Repo& repo) { return !caller.MaySee(repo.name()); });
  v1::ListReposResponse response;
  response.set_next_page_token(page.Cut(repos, [](const v1::Repo& last) { return last.name(); }));
  response.mutable_repos()->Assign(repos.begin(), repos.end());
  return response;
}

absl::Status NameMissingLfsObjects(Mirrors& mirrors, const v1::IdentifyTreeRequest& request,
                                   v1::IdentifyTreeResponse& response) {
  if (request.lfs_oids().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const LfsBlobs held,
      LfsStore::OfWorkingTrees(mirrors, Mirrors::MirrorOf(response.repository())).List());
  for (const std::string& oid : request.lfs_oids()) {
    if (!held.contains(oid)) response.add_missing_lfs_oids(oid);
  }
  return absl::OkStatus();
}

absl::Status ReceiveTreeAndLfsObjects(TreeUploads& trees, Mirrors& mirrors, const Caller& caller,
                                      grpc::ServerReader<v1::UploadTreeRequest>& reader) {
  std::optional<v1::UploadTreeRequest> first;
  const auto next = [&](v1::UploadTreeRequest& message) {
    if (!reader.Read(&message)) return false;
    if (!first) first = message;
    return true;
  };
  RETURN_IF_ERROR(trees.Receive(
      next, [&caller](const std::string& repository) { return caller.CheckSees(repository); }));
  if (first->lfs_tree().empty()) return absl::OkStatus();
  if (!absl::c_linear_search(first->tips(), first->lfs_tree())) {
    return absl::InvalidArgumentError("lfs_tree is not one of the tips");
  }
  return LfsStore::OfWorkingTrees(mirrors, Mirrors::MirrorOf(first->repository()))
      .AddTree(first->lfs_tree());
}

class RepoCalls final : public v1::RepoService::Service {
 public:
  RepoCalls(Readers& readers, Mirrors& mirrors, RepoCommands& repos, TreeUploads& trees)
      : readers_(readers), mirrors_(mirrors), repos_(repos), trees_(trees) {}

  grpc::Status AddRepo(grpc::ServerContext* context, const v1::AddRepoRequest* request,
                       v1::AddRepoResponse* response) override {
    return Reply(repos_.Add(*request, [context] { return context->IsCancelled(); }),
                 response->mutable_repo());
  }
  grpc::Status UpdateRepo(grpc::ServerContext* context, const v1::UpdateRepoRequest* request,
                          v1::UpdateRepoResponse* response) override {
    return Reply(repos_.Update(*request, [context] { return context->IsCancelled(); }),
                 response->mutable_repo());
  }
  grpc::Status ListRepos(grpc::ServerContext* context, const v1::ListReposRequest* request,
                         v1::ListReposResponse* response) override {
    return Reply(ListVisibleRepos(readers_, CallerOf(context), *request), response);
  }
  grpc::Status RemoveRepo(grpc::ServerContext*, const v1::RemoveRepoRequest* request,
                          v1::RemoveRepoResponse*) override {
    return rpc::ToGrpc(repos_.Remove(request->name()));
  }
  grpc::Status IdentifyTree(grpc::ServerContext* context, const v1::IdentifyTreeRequest* request,
                            v1::IdentifyTreeResponse* response) override {
    const Caller caller = CallerOf(context);
    absl::StatusOr<v1::IdentifyTreeResponse> found = trees_.Describe(*request);
    if (found.ok() && !caller.MaySee(found->repository())) {
      found = absl::PermissionDeniedError(absl::StrCat(
          "the token \"", caller.name, "\" is not for the repository of this working tree"));
    }
    if (found.ok()) {
      const absl::Status named = NameMissingLfsObjects(mirrors_, *request, *found);
      if (!named.ok()) found = named;
    }
    return Reply(std::move(found), response);
  }
  grpc::Status UploadTree(grpc::ServerContext* context,
                          grpc::ServerReader<v1::UploadTreeRequest>* reader,
                          v1::UploadTreeResponse*) override {
    return rpc::ToGrpc(ReceiveTreeAndLfsObjects(trees_, mirrors_, CallerOf(context), *reader));
  }

 private:
  Readers& readers_;
  Mirrors& mirrors_;
  RepoCommands& repos_;
  TreeUploads& trees_;
};

}  // namespace

void AddRepoService(Readers& readers, Mirrors& mirrors, RepoCommands& repos, TreeUploads& trees,
                    ServiceRegistry& services) {
  services.Add<v1::RepoService>(std::make_unique<RepoCalls>(readers, mirrors, repos, trees),
                                {{"AddRepo", kAdmins, Audited({"repo", "replace"})},
                                 {"UpdateRepo", kAdmins, Audited({"repo", "fields"})},
                                 {"ListRepos", kReaders},
                                 {"RemoveRepo", kAdmins, Audited({"name"})},
                                 {"IdentifyTree", kSubmitters},
                                 {"UploadTree", kSubmitters}});
}

}  // namespace buildml::server
