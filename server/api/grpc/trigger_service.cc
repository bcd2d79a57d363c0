#include "server/api/grpc/trigger_service.h"

#include <limits>

#include "buildml/v1/triggers.grpc.pb.h"
#include "server/api/grpc/paging.h"
#include "server/api/grpc/rpc_util.h"
#include "server/forge/triggers/intake.h"
#include "server/storage/db/deliveries.h"
#include "server/storage/db/repos.h"

namespace buildml::server {
namespace {

// A page ends at this size too: gRPC clients take 4 MiB by default, and a delivery can hold long
// errors.
constexpr size_t kDeliveryPageBytes = size_t{2} << 20;

absl::StatusOr<v1::ListDeliveriesResponse> ListDeliveryPage(
    Readers& readers, const Caller& caller, const v1::ListDeliveriesRequest& request) {
  RETURN_IF_ERROR(caller.CheckSees(request.repository()));
  ASSIGN_OR_RETURN(Page page, Page::Of(request));
  ASSIGN_OR_RETURN(const int64_t before, page.Number(std::numeric_limits<int64_t>::max()));
  RETURN_IF_ERROR(readers.Get(ReadRepo, request.repository()).status());
  ASSIGN_OR_RETURN(std::vector<v1::Delivery> found,
                   readers.Get(ListDeliveries, request.repository(), before, page.size + 1));
  size_t bytes = 0;
  for (int64_t taken = 0; taken < std::min(page.size, std::ssize(found)); ++taken) {
    bytes += found[taken].ByteSizeLong();
    if (bytes > kDeliveryPageBytes) page.size = taken + 1;
  }
  v1::ListDeliveriesResponse response;
  response.set_next_page_token(
      page.Cut(found, [](const v1::Delivery& last) { return std::to_string(last.id()); }));
  response.mutable_deliveries()->Assign(found.begin(), found.end());
  return response;
}

class TriggerCalls final : public v1::TriggerService::Service {
 public:
  TriggerCalls(Readers& readers, EventIntake& intake) : readers_(readers), intake_(intake) {}

  grpc::Status Trigger(grpc::ServerContext* context, const v1::TriggerRequest* request,
                       v1::TriggerResponse* response) override {
    return Reply(intake_.Trigger(*request, CallerOf(context)), response);
  }
  grpc::Status ListDeliveries(grpc::ServerContext* context,
                              const v1::ListDeliveriesRequest* request,
                              v1::ListDeliveriesResponse* response) override {
    return Reply(ListDeliveryPage(readers_, CallerOf(context), *request), response);
  }
  grpc::Status GetDelivery(grpc::ServerContext* context, const v1::GetDeliveryRequest* request,
                           v1::GetDeliveryResponse* response) override {
    return Reply(intake_.GetDelivery(*request, CallerOf(context)), response->mutable_delivery());
  }
  grpc::Status ReplayDelivery(grpc::ServerContext* context,
                              const v1::ReplayDeliveryRequest* request,
                              v1::ReplayDeliveryResponse* response) override {
    return Reply(intake_.ReplayDelivery(request->delivery_id(), CallerOf(context)),
                 response->mutable_delivery());
  }

 private:
  Readers& readers_;
  EventIntake& intake_;
};

}  // namespace

void AddTriggerService(Readers& readers, EventIntake& intake, ServiceRegistry& services) {
  services.Add<v1::TriggerService>(std::make_unique<TriggerCalls>(readers, intake),
                                   {{"Trigger", kSubmitters},
                                    {"ListDeliveries", kReaders},
                                    {"GetDelivery", kReaders},
                                    {"ReplayDelivery", kSubmitters, Audited({"delivery_id"})}});
}

}  // namespace buildml::server
