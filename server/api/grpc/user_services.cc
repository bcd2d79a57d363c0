#include "server/api/grpc/user_services.h"

#include "buildml/v1/cache.grpc.pb.h"
#include "buildml/v1/fleet.grpc.pb.h"
#include "buildml/v1/runs.grpc.pb.h"
#include "buildml/v1/secrets.grpc.pb.h"
#include "common/base/text.h"
#include "server/access/auth/tokens.h"
#include "server/api/grpc/lists.h"
#include "server/api/grpc/rpc_util.h"
#include "server/repos/secret_commands.h"
#include "server/runs/cache/cache_commands.h"
#include "server/runs/commands/explain_job.h"
#include "server/runs/commands/preview.h"
#include "server/runs/commands/run_commands.h"
#include "server/runs/commands/run_streams.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

using Context = grpc::ServerContext;
using grpc::Status;

template <typename Message>
StreamWriter<Message> StreamWriterOf(Context* context, grpc::ServerWriter<Message>* writer) {
  return {[writer](const Message& message) { return writer->Write(message); },
          [context] { return context->IsCancelled(); }};
}

absl::StatusOr<Submitter> SubmitterOf(const Caller& caller, const v1::RunRequest& request) {
  RETURN_IF_ERROR(caller.CheckSees(request.has_working_tree() ? request.working_tree().repository()
                                                              : request.repo_ref().repository()));
  return Submitter{.name = caller.name, .is_admin = caller.is_admin()};
}

class RunCalls final : public v1::RunService::Service {
 public:
  explicit RunCalls(Core& core) : core_(core) {}

  Status SubmitRun(Context* context, const v1::SubmitRunRequest* request,
                   v1::SubmitRunResponse* response) override {
    const absl::StatusOr<Submitter> submitter = SubmitterOf(CallerOf(context), request->request());
    if (!submitter.ok()) return rpc::ToGrpc(submitter.status());
    return Reply(server::SubmitRun(core_, *request, *submitter), response);
  }
  Status PlanRun(Context* context, const v1::PlanRunRequest* request,
                 v1::PlanRunResponse* response) override {
    const absl::StatusOr<Submitter> submitter = SubmitterOf(CallerOf(context), request->request());
    if (!submitter.ok()) return rpc::ToGrpc(submitter.status());
    return Reply(server::PlanRun(core_, request->request(), *submitter), response);
  }
  Status GetRun(Context* context, const v1::GetRunRequest* request,
                v1::GetRunResponse* response) override {
    return IfVisible(context, *request, [&] {
      const auto record = core_.readers.Get(ReadRun, RunId{request->run_id()});
      if (record.ok()) *response->mutable_run() = record->run();
      return rpc::ToGrpc(record.status());
    });
  }
  Status ListRuns(Context* context, const v1::ListRunsRequest* request,
                  v1::ListRunsResponse* response) override {
    return Reply(ServeListRuns(core_, CallerOf(context), *request), response);
  }
  Status ListJobs(Context* context, const v1::ListJobsRequest* request,
                  v1::ListJobsResponse* response) override {
    return IfVisible(context, *request,
                     [&] { return Reply(ServeListJobs(core_, *request), response); });
  }
  Status WatchRun(Context* context, const v1::WatchRunRequest* request,
                  grpc::ServerWriter<v1::WatchRunResponse>* writer) override {
    return IfVisible(context, *request, [&] {
      return rpc::ToGrpc(server::WatchRun(core_, *request, StreamWriterOf(context, writer)));
    });
  }
  Status CancelRun(Context* context, const v1::CancelRunRequest* request,
                   v1::CancelRunResponse* response) override {
    return IfVisible(context, *request, [&] {
      return Reply(server::CancelRun(core_, *request), response->mutable_run());
    });
  }
  Status RetryRun(Context* context, const v1::RetryRunRequest* request,
                  v1::RetryRunResponse* response) override {
    return IfVisible(context, *request, [&] {
      return Reply(server::RetryRun(core_, *request), response->mutable_run());
    });
  }
  Status ExplainJob(Context* context, const v1::ExplainJobRequest* request,
                    v1::ExplainJobResponse* response) override {
    return IfVisible(context, *request,
                     [&] { return Reply(server::ExplainJob(core_, *request), response); });
  }
  Status ReadLog(Context* context, const v1::ReadLogRequest* request,
                 grpc::ServerWriter<v1::ReadLogResponse>* writer) override {
    return IfVisible(context, *request, [&] {
      return rpc::ToGrpc(server::ReadLog(core_, *request, StreamWriterOf(context, writer)));
    });
  }

 private:
  template <typename Request, typename Serve>
  Status IfVisible(Context* context, const Request& request, const Serve& serve) {
    const absl::Status visible = CheckSeesRun(core_, CallerOf(context), RunId{request.run_id()});
    return visible.ok() ? serve() : rpc::ToGrpc(visible);
  }

  Core& core_;
};

class FleetCalls final : public v1::FleetService::Service {
 public:
  FleetCalls(Core& core, Tokens& tokens) : core_(core), tokens_(tokens) {}

  Status ListAgents(Context* context, const v1::ListAgentsRequest* request,
                    v1::ListAgentsResponse* response) override {
    return Reply(ServeListAgents(core_, CallerOf(context), *request), response);
  }
  Status DrainAgent(Context*, const v1::DrainAgentRequest* request,
                    v1::DrainAgentResponse* response) override {
    // The reason is repeated in every job that waits for the agent.
    const std::string reason = Printable(request->reason().substr(0, 500));
    return rpc::ToGrpc(core_.loop.Call([&](LoopContext& ctx) -> absl::Status {
      ASSIGN_OR_RETURN(*response->mutable_agent(),
                       ctx.scheduler.DrainAgent(request->name(), reason));
      return absl::OkStatus();
    }));
  }
  Status ResumeAgent(Context*, const v1::ResumeAgentRequest* request,
                     v1::ResumeAgentResponse* response) override {
    return rpc::ToGrpc(core_.loop.Call([&](LoopContext& ctx) -> absl::Status {
      ASSIGN_OR_RETURN(*response->mutable_agent(), ctx.scheduler.ResumeAgent(request->name()));
      return absl::OkStatus();
    }));
  }
  Status RemoveAgent(Context*, const v1::RemoveAgentRequest* request,
                     v1::RemoveAgentResponse*) override {
    return rpc::ToGrpc(tokens_.RemoveAgent(request->name()));
  }
  Status ListDemand(Context* context, const v1::ListDemandRequest*,
                    v1::ListDemandResponse* response) override {
    // A demand has the labels and the wheels' names of the jobs behind it.
    if (!CallerOf(context).SeesEverything()) {
      return {grpc::PERMISSION_DENIED, "this needs a token that reads every repository"};
    }
    return rpc::ToGrpc(core_.loop.Call([response](LoopContext& ctx) {
      for (v1::Demand& demand : ctx.scheduler.ListDemand()) response->add_demands()->Swap(&demand);
      return absl::OkStatus();
    }));
  }

 private:
  Core& core_;
  Tokens& tokens_;
};

absl::StatusOr<v1::GetResultsResponse> GetVisibleResults(Core& core, const Caller& caller,
                                                         const v1::GetResultsRequest& request) {
  ASSIGN_OR_RETURN(v1::GetResultsResponse response, GetResults(core, request));
  // A key hashes its repository, so its results are all of one.
  if (caller.MaySee(response.results(0).repository())) return response;
  return absl::NotFoundError(absl::StrCat("no result has the key ", request.key()));
}

class CacheCalls final : public v1::CacheService::Service {
 public:
  explicit CacheCalls(Core& core) : core_(core) {}

  Status ListResults(Context* context, const v1::ListResultsRequest* request,
                     v1::ListResultsResponse* response) override {
    return Reply(ServeListResults(core_, CallerOf(context), *request), response);
  }
  Status GetResults(Context* context, const v1::GetResultsRequest* request,
                    v1::GetResultsResponse* response) override {
    return Reply(GetVisibleResults(core_, CallerOf(context), *request), response);
  }
  Status EvictResults(Context*, const v1::EvictResultsRequest* request,
                      v1::EvictResultsResponse* response) override {
    return Reply(server::EvictResults(core_, *request), response);
  }
  Status PruneStorage(Context*, const v1::PruneStorageRequest*,
                      v1::PruneStorageResponse* response) override {
    return Reply(core_.retention.Prune(), response);
  }

 private:
  Core& core_;
};

class SecretCalls final : public v1::SecretService::Service {
 public:
  explicit SecretCalls(Core& core) : core_(core) {}

  Status SetSecret(Context*, const v1::SetSecretRequest* request,
                   v1::SetSecretResponse* response) override {
    return Reply(server::SetSecret(core_, *request), response->mutable_secret());
  }
  Status ListSecrets(Context*, const v1::ListSecretsRequest* request,
                     v1::ListSecretsResponse* response) override {
    return Reply(ServeListSecrets(core_, *request), response);
  }
  Status RemoveSecret(Context*, const v1::RemoveSecretRequest* request,
                      v1::RemoveSecretResponse*) override {
    return rpc::ToGrpc(core_.loop.Call([&](LoopContext& ctx) {
      return DeleteSecret(ctx.database, request->repository(), request->name());
    }));
  }

 private:
  Core& core_;
};

}  // namespace

absl::Status CheckSeesRun(Core& core, const Caller& caller, RunId run) {
  if (caller.SeesEverything()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const records::RunRecord record, core.readers.Get(ReadRun, run));
  if (caller.MaySee(record.run().repository())) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("there is no run ", Raw(run)));
}

void AddUserServices(Core& core, Access& access, ServiceRegistry& services) {
  services.Add<v1::RunService>(std::make_unique<RunCalls>(core), {{"SubmitRun", kSubmitters},
                                                                  {"PlanRun", kSubmitters},
                                                                  {"GetRun", kReaders},
                                                                  {"ListRuns", kReaders},
                                                                  {"ListJobs", kReaders},
                                                                  {"WatchRun", kReaders},
                                                                  {"CancelRun", kSubmitters},
                                                                  {"RetryRun", kSubmitters},
                                                                  {"ExplainJob", kReaders},
                                                                  {"ReadLog", kReaders}});
  services.Add<v1::FleetService>(std::make_unique<FleetCalls>(core, access.tokens()),
                                 {{"ListAgents", kReaders},
                                  {"DrainAgent", kAdmins, Audited({"name", "reason"})},
                                  {"ResumeAgent", kAdmins, Audited({"name"})},
                                  {"RemoveAgent", kAdmins, Audited({"name"})},
                                  {"ListDemand", kReaders}});
  services.Add<v1::CacheService>(std::make_unique<CacheCalls>(core),
                                 {{"ListResults", kReaders},
                                  {"GetResults", kReaders},
                                  {"EvictResults", kAdmins, Audited({"filter", "all"})},
                                  {"PruneStorage", kAdmins, Audited()}});
  services.Add<v1::SecretService>(std::make_unique<SecretCalls>(core),
                                  {{"SetSecret", kAdmins, Audited({"secret"})},
                                   {"ListSecrets", kAdmins},
                                   {"RemoveSecret", kAdmins, Audited({"name", "repository"})}});
}

}  // namespace buildml::server
