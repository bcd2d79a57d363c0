#include "server/rpc/repo_service.h"

#include "buildml/v1/repos.grpc.pb.h"
#include "server/control/repo_commands.h"
#include "server/rpc/paging.h"
#include "server/rpc/services.h"
#include "server/store/repos.h"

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
    return Reply(std::move(found), response);
  }
  grpc::Status UploadTree(grpc::ServerContext* context,
                          grpc::ServerReader<v1::UploadTreeRequest>* reader,
                          v1::UploadTreeResponse*) override {
    const Caller caller = CallerOf(context);
    return rpc::ToGrpc(ReceiveTree(
        core_, [reader](v1::UploadTreeRequest& message) { return reader->Read(&message); },
        [&caller](const std::string& repository) { return caller.CheckSees(repository); }));
  }

 private:
  Core& core_;
};

}  // namespace

void AddRepoService(Core& core, Services& services) {
  services.Add<v1::RepoService>(std::make_unique<RepoCalls>(core),
                                {{"AddRepo", kAdmins, Audited({"repo", "replace"})},
                                 {"UpdateRepo", kAdmins, Audited({"repo", "fields"})},
                                 {"ListRepos", kReaders},
                                 {"RemoveRepo", kAdmins, Audited({"name"})},
                                 {"IdentifyTree", kSubmitters},
                                 {"UploadTree", kSubmitters}});
}

}  // namespace buildml::server
