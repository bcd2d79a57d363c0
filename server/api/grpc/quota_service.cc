#include "server/api/grpc/quota_service.h"

#include "buildml/v1/quotas.grpc.pb.h"
#include "server/api/grpc/paging.h"
#include "server/api/grpc/rpc_util.h"
#include "server/maintenance/quota_report.h"
#include "server/repos/quota_commands.h"

namespace buildml::server {
namespace {

// A token's usage spans repositories, so only an admin and the token itself may see it.
bool MaySeeQuota(const Caller& caller, const OwnerId& owner) {
  if (owner.name.empty()) return true;
  if (owner.kind != v1::OWNER_KIND_TOKEN) return caller.MaySee(owner.name);
  return caller.is_admin() || owner.name == caller.name;
}

std::string PositionOfQuota(const v1::Quota& quota) {
  return absl::StrCat(quota.owner().kind(), " ", quota.owner().name());
}

class QuotaCalls final : public v1::QuotaService::Service {
 public:
  QuotaCalls(Readers& readers, Loop& loop) : readers_(readers), loop_(loop) {}

  grpc::Status SetQuota(grpc::ServerContext*, const v1::SetQuotaRequest* request,
                        v1::SetQuotaResponse* response) override {
    const absl::Status status = server::SetQuota(loop_, *request);
    if (!status.ok()) return rpc::ToGrpc(status);
    return Reply(QuotaOf(OwnerId::Of(request->owner())), response->mutable_quota());
  }
  grpc::Status ClearQuota(grpc::ServerContext*, const v1::ClearQuotaRequest* request,
                          v1::ClearQuotaResponse* response) override {
    const absl::Status status = server::ClearQuota(loop_, *request);
    if (!status.ok()) return rpc::ToGrpc(status);
    return Reply(QuotaOf(OwnerId::Of(request->owner())), response->mutable_quota());
  }
  grpc::Status ListQuotas(grpc::ServerContext* context, const v1::ListQuotasRequest* request,
                          v1::ListQuotasResponse* response) override {
    return Reply(List(CallerOf(context), *request), response);
  }

 private:
  absl::StatusOr<v1::Quota> QuotaOf(const OwnerId& owner) {
    ASSIGN_OR_RETURN(const auto quotas, ReportQuotas(readers_, loop_, owner));
    return quotas.at(owner);
  }

  absl::StatusOr<v1::ListQuotasResponse> List(const Caller& caller,
                                              const v1::ListQuotasRequest& request) {
    ASSIGN_OR_RETURN(const Page page, Page::Of(request));
    std::optional<OwnerId> only;
    if (request.has_owner()) {
      ASSIGN_OR_RETURN(only, CheckQuotaOwner(request.owner()));
      if (!MaySeeQuota(caller, *only)) {
        return absl::PermissionDeniedError(absl::StrCat(
            "the token \"", caller.name, "\" may not see the quota of ", only->Describe()));
      }
    }
    ASSIGN_OR_RETURN(auto all, ReportQuotas(readers_, loop_, only));
    std::vector<v1::Quota> quotas;
    for (auto& [owner, quota] : all) {
      if (std::ssize(quotas) > page.size) break;
      if (MaySeeQuota(caller, owner) && PositionOfQuota(quota) > page.after) {
        quotas.push_back(std::move(quota));
      }
    }
    v1::ListQuotasResponse response;
    response.set_next_page_token(page.Cut(quotas, PositionOfQuota));
    response.mutable_quotas()->Assign(quotas.begin(), quotas.end());
    return response;
  }

  Readers& readers_;
  Loop& loop_;
};

}  // namespace

void AddQuotaService(Readers& readers, Loop& loop, ServiceRegistry& services) {
  services.Add<v1::QuotaService>(std::make_unique<QuotaCalls>(readers, loop),
                                 {{"SetQuota", kAdmins, Audited({"owner", "limits"})},
                                  {"ClearQuota", kAdmins, Audited({"owner", "fields"})},
                                  {"ListQuotas", kReaders}});
}

}  // namespace buildml::server
