#include "server/api/grpc/trigger_service.h"

#include <limits>

#include "buildml/v1/triggers.grpc.pb.h"
#include "server/api/grpc/follow_call.h"
#include "server/api/grpc/paging.h"
#include "server/api/grpc/rpc_util.h"
#include "server/forge/triggers/intake.h"
#include "server/forge/triggers/topics.h"
#include "server/loop/server_step.h"
#include "server/storage/db/deliveries.h"
#include "server/storage/db/repos.h"

namespace buildml::server {
namespace {

// A page ends at this size too: gRPC clients take 4 MiB by default, and a delivery can hold long
// errors.
constexpr size_t kDeliveryPageBytes = size_t{2} << 20;
constexpr absl::Duration kLongestDeliveryWait = absl::Seconds(10);

// Gives a pending delivery with no reason the one that holds up its repository: a slow git host, or
// the limit on its events.
void ExplainDelay(const RateLimits& limits, const RemoteCalls& remotes, v1::Delivery& delivery) {
  if (delivery.state() != v1::DELIVERY_STATE_PENDING || !delivery.reason().empty()) return;
  const auto call = remotes.StalledCallOf(delivery.repository());
  const v1::Event& event = delivery.event();
  const bool is_fork = event.has_pull_request() && !event.pull_request().same_repository();
  const std::string counted =
      is_fork ? RateLimits::ForksOf(delivery.repository()) : delivery.repository();
  delivery.set_reason(call ? WaitingFor(call->shown_remote, call->start_time)
                           : limits.WhyEventsWait(counted));
}

absl::StatusOr<v1::ListDeliveriesResponse> ListDeliveryPage(
    Readers& readers, const RateLimits& limits, const RemoteCalls& remotes, const Caller& caller,
    const v1::ListDeliveriesRequest& request) {
  RETURN_IF_ERROR(caller.CheckSees(request.repository()));
  ASSIGN_OR_RETURN(Page page, Page::Of(request));
  ASSIGN_OR_RETURN(const int64_t before, page.Number(std::numeric_limits<int64_t>::max()));
  RETURN_IF_ERROR(readers.Get(ReadRepo, request.repository()).status());
  ASSIGN_OR_RETURN(std::vector<v1::Delivery> found,
                   readers.Get(ListDeliveries, request.repository(), before, page.size + 1));
  for (v1::Delivery& delivery : found) ExplainDelay(limits, remotes, delivery);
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

class TriggerCalls final
    : public v1::TriggerService::WithCallbackMethod_GetDelivery<v1::TriggerService::Service> {
 public:
  TriggerCalls(Readers& readers, EventIntake& intake, Followers& followers, RateLimits& limits,
               const RemoteCalls& remotes)
      : readers_(readers),
        intake_(intake),
        followers_(followers),
        limits_(limits),
        remotes_(remotes) {}

  grpc::Status Trigger(grpc::ServerContext* context, const v1::TriggerRequest* request,
                       v1::TriggerResponse* response) override {
    const Caller caller = CallerOf(context);
    if (const absl::Status counted = CountEvent(caller); !counted.ok()) return rpc::ToGrpc(counted);
    return Reply(intake_.Trigger(*request, caller), response);
  }
  grpc::Status ListDeliveries(grpc::ServerContext* context,
                              const v1::ListDeliveriesRequest* request,
                              v1::ListDeliveriesResponse* response) override {
    return Reply(ListDeliveryPage(readers_, limits_, remotes_, CallerOf(context), *request),
                 response);
  }
  using WithCallbackMethod_GetDelivery::GetDelivery;
  grpc::ServerUnaryReactor* GetDelivery(grpc::CallbackServerContext* context,
                                        const v1::GetDeliveryRequest* request,
                                        v1::GetDeliveryResponse* response) override {
    const Caller caller = CallerOf(context);
    const auto answer = [this, caller, request, response]() -> absl::StatusOr<bool> {
      v1::Delivery& delivery = *response->mutable_delivery();
      ASSIGN_OR_RETURN(delivery, intake_.ReadVisibleDelivery(request->delivery_id(), caller));
      ExplainDelay(limits_, remotes_, delivery);
      return request->wait() && delivery.state() == v1::DELIVERY_STATE_PENDING;
    };
    return LongPollCall::Begin(followers_, caller, DeliveryTopic(request->delivery_id()),
                               kLongestDeliveryWait, answer);
  }
  grpc::Status ReplayDelivery(grpc::ServerContext* context,
                              const v1::ReplayDeliveryRequest* request,
                              v1::ReplayDeliveryResponse* response) override {
    const Caller caller = CallerOf(context);
    if (const absl::Status counted = CountEvent(caller); !counted.ok()) return rpc::ToGrpc(counted);
    return Reply(intake_.ReplayDelivery(request->delivery_id(), caller),
                 response->mutable_delivery());
  }

 private:
  // An event counts against its token here, and against its repository when it is acted on.
  absl::Status CountEvent(const Caller& caller) { return limits_.CountSubmission(caller, ""); }

  Readers& readers_;
  EventIntake& intake_;
  Followers& followers_;
  RateLimits& limits_;
  const RemoteCalls& remotes_;
};

}  // namespace

void AddTriggerService(Readers& readers, EventIntake& intake, Followers& followers,
                       RateLimits& limits, const RemoteCalls& remotes, ServiceRegistry& services) {
  services.Add<v1::TriggerService>(
      std::make_unique<TriggerCalls>(readers, intake, followers, limits, remotes),
      {{"Trigger", kSubmitters},
       {"ListDeliveries", kReaders},
       {"GetDelivery", kReaders},
       {"ReplayDelivery", kSubmitters, Audited({"delivery_id"})}});
}

}  // namespace buildml::server
