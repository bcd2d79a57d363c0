#include "server/api/grpc/secret_service.h"

#include "buildml/v1/secrets.grpc.pb.h"
#include "server/api/grpc/lists.h"
#include "server/api/grpc/rpc_util.h"
#include "server/repos/secret_commands.h"
#include "server/storage/db/secrets.h"

namespace buildml::server {
namespace {

class SecretCalls final : public v1::SecretService::Service {
 public:
  SecretCalls(Readers& readers, Loop& loop, const Vault& vault)
      : readers_(readers), loop_(loop), vault_(vault) {}

  grpc::Status SetSecret(grpc::ServerContext*, const v1::SetSecretRequest* request,
                         v1::SetSecretResponse* response) override {
    return Reply(server::SetSecret(readers_, loop_, vault_, *request), response->mutable_secret());
  }
  grpc::Status ListSecrets(grpc::ServerContext*, const v1::ListSecretsRequest* request,
                           v1::ListSecretsResponse* response) override {
    return Reply(ServeListSecrets(readers_, *request), response);
  }
  grpc::Status RemoveSecret(grpc::ServerContext*, const v1::RemoveSecretRequest* request,
                            v1::RemoveSecretResponse*) override {
    return rpc::ToGrpc(loop_.Call([&](LoopContext& ctx) {
      return DeleteSecret(ctx.database, request->repository(), request->name());
    }));
  }

 private:
  Readers& readers_;
  Loop& loop_;
  const Vault& vault_;
};

}  // namespace

void AddSecretService(Readers& readers, Loop& loop, const Vault& vault, ServiceRegistry& services) {
  services.Add<v1::SecretService>(std::make_unique<SecretCalls>(readers, loop, vault),
                                  {{"SetSecret", kAdmins, Audited({"secret"})},
                                   {"ListSecrets", kAdmins},
                                   {"RemoveSecret", kAdmins, Audited({"name", "repository"})}});
}

}  // namespace buildml::server
