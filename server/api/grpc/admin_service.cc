#include "server/api/grpc/admin_service.h"

#include "buildml/v1/admin.grpc.pb.h"
#include "server/api/grpc/rpc_util.h"
#include "server/maintenance/backup.h"
#include "server/maintenance/check.h"

namespace buildml::server {
namespace {

class AdminCalls final : public v1::AdminService::Service {
 public:
  AdminCalls(BackupSender& backups, IntegrityChecker& checker, Retention& retention)
      : backups_(backups), checker_(checker), retention_(retention) {}

  grpc::Status Backup(grpc::ServerContext*, const v1::BackupRequest* request,
                      grpc::ServerWriter<v1::BackupResponse>* writer) override {
    return rpc::ToGrpc(backups_.Send(*request, [writer](const v1::BackupResponse& message) {
      return writer->Write(message) ? absl::OkStatus() : CallerGone();
    }));
  }

  grpc::Status Check(grpc::ServerContext* context, const v1::CheckRequest* request,
                     v1::CheckResponse* response) override {
    return Reply(checker_.Check(*request, [context] { return context->IsCancelled(); }), response);
  }

  grpc::Status PreviewRetention(grpc::ServerContext* context,
                                const v1::PreviewRetentionRequest* request,
                                v1::PreviewRetentionResponse* response) override {
    return Reply(retention_.Preview(*request, [context] { return context->IsCancelled(); }),
                 response);
  }

 private:
  BackupSender& backups_;
  IntegrityChecker& checker_;
  Retention& retention_;
};

}  // namespace

void AddAdminService(BackupSender& backups, IntegrityChecker& checker, Retention& retention,
                     ServiceRegistry& services) {
  services.Add<v1::AdminService>(std::make_unique<AdminCalls>(backups, checker, retention),
                                 {{"Backup", kAdmins, Audited({"skip_bucket"})},
                                  {"Check", kAdmins, Audited({"quick", "drop_set_aside"})},
                                  {"PreviewRetention", kAdmins}});
}

}  // namespace buildml::server
