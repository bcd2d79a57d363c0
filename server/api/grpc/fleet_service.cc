#include "server/api/grpc/fleet_service.h"

#include "buildml/v1/fleet.grpc.pb.h"
#include "common/base/text.h"
#include "server/api/grpc/lists.h"
#include "server/api/grpc/rpc_util.h"

namespace buildml::server {
namespace {

class FleetCalls final : public v1::FleetService::Service {
 public:
  FleetCalls(Loop& loop, Tokens& tokens) : loop_(loop), tokens_(tokens) {}

  grpc::Status ListAgents(grpc::ServerContext* context, const v1::ListAgentsRequest* request,
                          v1::ListAgentsResponse* response) override {
    return Reply(ServeListAgents(loop_, CallerOf(context), *request), response);
  }
  grpc::Status DrainAgent(grpc::ServerContext*, const v1::DrainAgentRequest* request,
                          v1::DrainAgentResponse* response) override {
    // Cuts the reason short, since it is repeated in every job that waits for the agent.
    const std::string reason = Printable(request->reason().substr(0, 500));
    return rpc::ToGrpc(loop_.Call([&](LoopContext& ctx) -> absl::Status {
      ASSIGN_OR_RETURN(*response->mutable_agent(),
                       ctx.scheduler.DrainAgent(request->name(), reason));
      return absl::OkStatus();
    }));
  }
  grpc::Status ResumeAgent(grpc::ServerContext*, const v1::ResumeAgentRequest* request,
                           v1::ResumeAgentResponse* response) override {
    return rpc::ToGrpc(loop_.Call([&](LoopContext& ctx) -> absl::Status {
      ASSIGN_OR_RETURN(*response->mutable_agent(), ctx.scheduler.ResumeAgent(request->name()));
      return absl::OkStatus();
    }));
  }
  grpc::Status RemoveAgent(grpc::ServerContext*, const v1::RemoveAgentRequest* request,
                           v1::RemoveAgentResponse*) override {
    return rpc::ToGrpc(tokens_.RemoveAgent(request->name()));
  }
  grpc::Status ListDemand(grpc::ServerContext* context, const v1::ListDemandRequest*,
                          v1::ListDemandResponse* response) override {
    // Demands show the labels and wheel names of any repository's jobs, so the caller must see all.
    if (!CallerOf(context).SeesEverything()) {
      return {grpc::PERMISSION_DENIED, "this needs a token that reads every repository"};
    }
    return rpc::ToGrpc(loop_.Call([response](LoopContext& ctx) {
      for (v1::Demand& demand : ctx.scheduler.ListDemand()) response->add_demands()->Swap(&demand);
      return absl::OkStatus();
    }));
  }

 private:
  Loop& loop_;
  Tokens& tokens_;
};

}  // namespace

void AddFleetService(Loop& loop, Tokens& tokens, ServiceRegistry& services) {
  services.Add<v1::FleetService>(std::make_unique<FleetCalls>(loop, tokens),
                                 {{"ListAgents", kReaders},
                                  {"DrainAgent", kAdmins, Audited({"name", "reason"})},
                                  {"ResumeAgent", kAdmins, Audited({"name"})},
                                  {"RemoveAgent", kAdmins, Audited({"name"})},
                                  {"ListDemand", kReaders}});
}

}  // namespace buildml::server
