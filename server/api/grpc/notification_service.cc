#include "server/api/grpc/notification_service.h"

#include "buildml/v1/notifications.grpc.pb.h"
#include "server/api/grpc/rpc_util.h"
#include "server/notifications/sender.h"

namespace buildml::server {
namespace {

class NotificationCalls final : public v1::NotificationService::Service {
 public:
  NotificationCalls(Readers& readers, const Receivers& receivers)
      : readers_(readers), receivers_(receivers) {}

  grpc::Status ListReceivers(grpc::ServerContext*, const v1::ListReceiversRequest*,
                             v1::ListReceiversResponse* response) override {
    return Reply(readers_.Get(server::ListReceivers, receivers_), response);
  }
  grpc::Status TestReceiver(grpc::ServerContext* context, const v1::TestReceiverRequest* request,
                            v1::TestReceiverResponse*) override {
    return rpc::ToGrpc(SendTestNotification(receivers_, request->name(),
                                            [context] { return context->IsCancelled(); }));
  }

 private:
  Readers& readers_;
  const Receivers& receivers_;
};

}  // namespace

void AddNotificationService(Readers& readers, const Receivers& receivers,
                            ServiceRegistry& services) {
  services.Add<v1::NotificationService>(
      std::make_unique<NotificationCalls>(readers, receivers),
      {{"ListReceivers", kAdmins}, {"TestReceiver", kAdmins, Audited({"name"})}});
}

}  // namespace buildml::server
