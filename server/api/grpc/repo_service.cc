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

absl::StatusOr<v1::ListReposResponse> ListVisibleRepos(Core& core, const Caller& caller,
                                                       const v1::ListReposRequest& request) {
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  ASSIGN_OR_RETURN(
      std::vector<v1::Repo> repos,
      core.readers.Get(ListRepos, page.after, caller.SeesEverything() ? page.size + 1 : -1));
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

absl::Status ReceiveTreeAndLfsObjects(Core& core, const Caller& caller,
                                      grpc::ServerReader<v1::UploadTreeRequest>& reader) {
  std::optional<v1::UploadTreeRequest> first;
  const auto next = [&](v1::UploadTreeRequest& message) {
    if (!reader.Read(&message)) return false;
    if (!first) first = message;
    return true;
  };
  RETURN_IF_ERROR(ReceiveTree(core, next, [&caller](const std::string& repository) {
    return caller.CheckSees(repository);
  }));
  if (first->lfs_tree().empty()) return absl::OkStatus();
  if (!absl::c_linear_search(first->tips(), first->lfs_tree())) {
    return absl::InvalidArgumentError("lfs_tree is not one of the tips");
  }
  return LfsStore::OfWorkingTrees(core.mirrors, Mirrors::MirrorOf(first->repository()))
      .AddTree(first->lfs_tree());
}

class RepoCalls final : public v1::RepoService::Service {
 public:
  explicit RepoCalls(Core& core) : core_(core) {}

  grpc::Status AddRepo(grpc::ServerContext*, const v1::AddRepoRequest* request,
                       v1::AddRepoResponse* response) override {
    return Reply(server::AddRepo(core_, *request), response->mutable_repo());
  }
  grpc::Status UpdateRepo(grpc::ServerContext*, const v1::UpdateRepoRequest* request,
                          v1::UpdateRepoResponse* response) override {
    return Reply(server::UpdateRepo(core_, *request), response->mutable_repo());
  }
  grpc::Status ListRepos(grpc::ServerContext* context, const v1::ListReposRequest* request,
                         v1::ListReposResponse* response) override {
    return Reply(ListVisibleRepos(core_, CallerOf(context), *request), response);
  }
  grpc::Status RemoveRepo(grpc::ServerContext*, const v1::RemoveRepoRequest* request,
                          v1::RemoveRepoResponse*) override {
    return rpc::ToGrpc(server::RemoveRepo(core_, request->name()));
  }
  grpc::Status IdentifyTree(grpc::ServerContext* context, const v1::IdentifyTreeRequest* request,
                            v1::IdentifyTreeResponse* response) override {
    const Caller caller = CallerOf(context);
    absl::StatusOr<v1::IdentifyTreeResponse> found = DescribeTree(core_, *request);
    if (found.ok() && !caller.MaySee(found->repository())) {
      found = absl::PermissionDeniedError(absl::StrCat(
          "the token \"", caller.name, "\" is not for the repository of this working tree"));
    }
    if (found.ok()) {
      const absl::Status named = NameMissingLfsObjects(core_.mirrors, *request, *found);
      if (!named.ok()) found = named;
    }
    return Reply(std::move(found), response);
  }
  grpc::Status UploadTree(grpc::ServerContext* context,
                          grpc::ServerReader<v1::UploadTreeRequest>* reader,
                          v1::UploadTreeResponse*) override {
    return rpc::ToGrpc(ReceiveTreeAndLfsObjects(core_, CallerOf(context), *reader));
  }

 private:
  Core& core_;
};

}  // namespace

void AddRepoService(Core& core, ServiceRegistry& services) {
  services.Add<v1::RepoService>(std::make_unique<RepoCalls>(core),
                                {{"AddRepo", kAdmins, Audited({"repo", "replace"})},
                                 {"UpdateRepo", kAdmins, Audited({"repo", "fields"})},
                                 {"ListRepos", kReaders},
                                 {"RemoveRepo", kAdmins, Audited({"name"})},
                                 {"IdentifyTree", kSubmitters},
                                 {"UploadTree", kSubmitters}});
}

}  // namespace buildml::server
