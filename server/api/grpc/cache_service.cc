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

absl::StatusOr<v1::EvictCompilesResponse> EvictFromStore(compile::Store& store,
                                                         const v1::EvictCompilesRequest& request) {
  if (request.repository().empty() && request.scope().empty() && !request.all()) {
    return absl::InvalidArgumentError("give a repository or a scope, or ask for all entries");
  }
  ASSIGN_OR_RETURN(const compile::Evicted evicted,
                   store.Evict(compile::EntryFilter(request.repository(), request.scope())));
  v1::EvictCompilesResponse response;
  response.set_evicted(evicted.entries);
  response.set_freed_bytes(evicted.size.count());
  return response;
}

class CacheCalls final : public v1::CacheService::Service {
 public:
  CacheCalls(Readers& readers, Loop& loop, Retention& retention, compile::Store& compiles)
      : readers_(readers), loop_(loop), retention_(retention), compiles_(compiles) {}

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
  grpc::Status EvictCompiles(grpc::ServerContext*, const v1::EvictCompilesRequest* request,
                             v1::EvictCompilesResponse* response) override {
    return Reply(EvictFromStore(compiles_, *request), response);
  }
  grpc::Status PruneStorage(grpc::ServerContext*, const v1::PruneStorageRequest*,
                            v1::PruneStorageResponse* response) override {
    return Reply(retention_.Prune(), response);
  }

 private:
  Readers& readers_;
  Loop& loop_;
  Retention& retention_;
  compile::Store& compiles_;
};

}  // namespace

void AddCacheService(Readers& readers, Loop& loop, Retention& retention, compile::Store& compiles,
                     ServiceRegistry& services) {
  services.Add<v1::CacheService>(
      std::make_unique<CacheCalls>(readers, loop, retention, compiles),
      {{"ListResults", kReaders},
       {"GetResults", kReaders},
       {"EvictResults", kAdmins, Audited({"filter", "all"})},
       {"EvictCompiles", kAdmins, Audited({"repository", "scope", "all"})},
       {"PruneStorage", kAdmins, Audited()}});
}

}  // namespace buildml::server
