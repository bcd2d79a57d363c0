#include "server/api/grpc/admin_service.h"

#include "buildml/v1/admin.grpc.pb.h"
#include "server/api/grpc/rpc_util.h"
#include "server/maintenance/backup.h"
#include "server/maintenance/check.h"

namespace buildml::server {
namespace {

class AdminCalls final : public v1::AdminService::Service {
 public:
  explicit AdminCalls(Core& core) : core_(core) {}

  grpc::Status Backup(grpc::ServerContext*, const v1::BackupRequest* request,
                      grpc::ServerWriter<v1::BackupResponse>* writer) override {
    return rpc::ToGrpc(SendBackup(core_, *request, [writer](const v1::BackupResponse& message) {
      return writer->Write(message) ? absl::OkStatus() : CallerGone();
    }));
  }

  grpc::Status Check(grpc::ServerContext* context, const v1::CheckRequest* request,
                     v1::CheckResponse* response) override {
    return Reply(CheckData(core_, *request, [context] { return context->IsCancelled(); }),
                 response);
  }

 private:
  Core& core_;
};

}  // namespace

void AddAdminService(Core& core, ServiceRegistry& services) {
  services.Add<v1::AdminService>(std::make_unique<AdminCalls>(core),
                                 {{"Backup", kAdmins, Audited({"skip_bucket"})},
                                  {"Check", kAdmins, Audited({"quick", "drop_set_aside"})}});
}

}  // namespace buildml::server
