#include "server/rpc/rpc_server.h"

#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/auth_metadata_processor.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "absl/strings/str_cat.h"
#include "health.pb.h"
#include "server/rpc/services.h"

namespace buildml::server {
namespace {

// Sees every call before any handler does, gRPC's own services included.
class Gate final : public grpc::AuthMetadataProcessor {
 public:
  explicit Gate(Tokens tokens) : tokens_(std::move(tokens)) {}

  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext*, OutputMetadata*,
                       OutputMetadata*) override {
    const auto header = [&metadata](const char* name) {
      const auto found = metadata.find(name);
      if (found == metadata.end()) return absl::string_view();
      return absl::string_view(found->second.data(), found->second.size());
    };
    return rpc::ToGrpc(tokens_.Authorize(header("authorization"), header(":path")));
  }

 private:
  const Tokens tokens_;
};

}  // namespace

struct RpcServer::Parts {
  Services services;
  std::unique_ptr<grpc::Server> server;
};

RpcServer::RpcServer() : parts_(std::make_unique<Parts>()) {}

RpcServer::~RpcServer() {
  if (parts_->server == nullptr) return;
  parts_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
}

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const std::string& address, Core& core,
                                                            Tokens tokens) {
  // Never undone: after a large transfer, shutting gRPC down waits up to ten seconds for a poller.
  grpc_init();
  grpc::EnableDefaultHealthCheckService(true);
  // Nothing else names the health messages, and the linker would leave their descriptors out.
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  std::unique_ptr<RpcServer> self(new RpcServer());
  Parts& parts = *self->parts_;
  AddUserServices(core, parts.services);
  AddAgentServices(core, parts.services);

  // Plain text on the wire, like insecure credentials, but these run the gate.
  const auto credentials = grpc::experimental::LocalServerCredentials(LOCAL_TCP);
  credentials->SetAuthMetadataProcessor(std::make_shared<Gate>(std::move(tokens)));
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, credentials, &self->port_);
  for (const auto& service : parts.services) builder.RegisterService(service.get());
  builder.SetMaxReceiveMessageSize(64 << 20);
  // Otherwise a second server on the port would quietly take half the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Pings find an agent whose host has vanished.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 15000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
  parts.server = builder.BuildAndStart();
  if (parts.server == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address, "; is another program using it?"));
  }
  return self;
}

}  // namespace buildml::server
