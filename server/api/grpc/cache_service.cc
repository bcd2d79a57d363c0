#include "server/api/grpc/cache_service.h"

#include "buildml/v1/cache.grpc.pb.h"
#include "server/api/grpc/lists.h"
#include "server/api/grpc/rpc_util.h"
#include "server/runs/cache/cache_commands.h"

namespace buildml::server {
namespace {

absl::StatusOr<v1::GetResultsResponse> GetVisibleResults(Readers& readers, const Caller& caller,
                                                         const v1::GetResultsRequest& request) {
  ASSIGN_OR_RETURN(v1::GetResultsResponse response, GetResults(readers, request));
  // Checking the first result is enough: a key includes the repository, so all have the same one.
  if (caller.MaySee(response.results(0).repository())) return response;
  return absl::NotFoundError(absl::StrCat("no result has the key ", request.key()));
}

class CacheCalls final : public v1::CacheService::Service {
 public:
  CacheCalls(Readers& readers, Loop& loop, Retention& retention)
      : readers_(readers), loop_(loop), retention_(retention) {}

  grpc::Status ListResults(grpc::ServerContext* context, const v1::ListResultsRequest* request,
                           v1::ListResultsResponse* response) override {
    return Reply(ServeListResults(readers_, CallerOf(context), *request), response);
  }
  grpc::Status GetResults(grpc::ServerContext* context, const v1::GetResultsRequest* request,
                          v1::GetResultsResponse* response) override {
    return Reply(GetVisibleResults(readers_, CallerOf(context), *request), response);
  }
  grpc::Status EvictResults(grpc::ServerContext*, const v1::EvictResultsRequest* request,
                            v1::EvictResultsResponse* response) override {
    return Reply(server::EvictResults(readers_, loop_, *request), response);
  }
  grpc::Status PruneStorage(grpc::ServerContext*, const v1::PruneStorageRequest*,
                            v1::PruneStorageResponse* response) override {
    return Reply(retention_.Prune(), response);
  }

 private:
  Readers& readers_;
  Loop& loop_;
  Retention& retention_;
};

}  // namespace

void AddCacheService(Readers& readers, Loop& loop, Retention& retention,
                     ServiceRegistry& services) {
  services.Add<v1::CacheService>(std::make_unique<CacheCalls>(readers, loop, retention),
                                 {{"ListResults", kReaders},
                                  {"GetResults", kReaders},
                                  {"EvictResults", kAdmins, Audited({"filter", "all"})},
                                  {"PruneStorage", kAdmins, Audited()}});
}

}  // namespace buildml::server
