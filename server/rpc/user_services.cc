#include "buildml/v1/cache.grpc.pb.h"
#include "buildml/v1/fleet.grpc.pb.h"
#include "buildml/v1/repos.grpc.pb.h"
#include "buildml/v1/runs.grpc.pb.h"
#include "buildml/v1/secrets.grpc.pb.h"
#include "common/base/text.h"
#include "server/control/cache_commands.h"
#include "server/control/explain_job.h"
#include "server/control/preview.h"
#include "server/control/repo_commands.h"
#include "server/control/run_commands.h"
#include "server/control/run_streams.h"
#include "server/control/secret_commands.h"
#include "server/rpc/lists.h"
#include "server/rpc/services.h"
#include "server/store/repos.h"
#include "server/store/runs.h"

namespace buildml::server {
namespace {

using Context = grpc::ServerContext;
using grpc::Status;

template <typename Message>
Outlet<Message> OutletOf(Context* context, grpc::ServerWriter<Message>* writer) {
  return {[writer](const Message& message) { return writer->Write(message); },
          [context] { return context->IsCancelled(); }};
}

class RunCalls final : public v1::RunService::Service {
 public:
  explicit RunCalls(Core& core) : core_(core) {}

  Status SubmitRun(Context*, const v1::SubmitRunRequest* request,
                   v1::SubmitRunResponse* response) override {
    return Reply(server::SubmitRun(core_, *request), response);
  }
  Status PlanRun(Context*, const v1::PlanRunRequest* request,
                 v1::PlanRunResponse* response) override {
    return Reply(server::PlanRun(core_, request->request()), response);
  }
  Status GetRun(Context*, const v1::GetRunRequest* request, v1::GetRunResponse* response) override {
    const auto record = core_.readers.Get(ReadRun, RunId{request->run_id()});
    if (record.ok()) *response->mutable_run() = record->run();
    return rpc::ToGrpc(record.status());
  }
  Status ListRuns(Context*, const v1::ListRunsRequest* request,
                  v1::ListRunsResponse* response) override {
    return Reply(ServeListRuns(core_, *request), response);
  }
  Status ListJobs(Context*, const v1::ListJobsRequest* request,
                  v1::ListJobsResponse* response) override {
    return Reply(ServeListJobs(core_, *request), response);
  }
  Status WatchRun(Context* context, const v1::WatchRunRequest* request,
                  grpc::ServerWriter<v1::WatchRunResponse>* writer) override {
    return rpc::ToGrpc(server::WatchRun(core_, *request, OutletOf(context, writer)));
  }
  Status CancelRun(Context*, const v1::CancelRunRequest* request,
                   v1::CancelRunResponse* response) override {
    return Reply(server::CancelRun(core_, *request), response->mutable_run());
  }
  Status RetryRun(Context*, const v1::RetryRunRequest* request,
                  v1::RetryRunResponse* response) override {
    return Reply(server::RetryRun(core_, *request), response->mutable_run());
  }
  Status ExplainJob(Context*, const v1::ExplainJobRequest* request,
                    v1::ExplainJobResponse* response) override {
    return Reply(server::ExplainJob(core_, *request), response);
  }
  Status ReadLog(Context* context, const v1::ReadLogRequest* request,
                 grpc::ServerWriter<v1::ReadLogResponse>* writer) override {
    return rpc::ToGrpc(server::ReadLog(core_, *request, OutletOf(context, writer)));
  }

 private:
  Core& core_;
};

class FleetCalls final : public v1::FleetService::Service {
 public:
  explicit FleetCalls(Core& core) : core_(core) {}

  Status ListAgents(Context*, const v1::ListAgentsRequest* request,
                    v1::ListAgentsResponse* response) override {
    return Reply(ServeListAgents(core_, *request), response);
  }
  Status DrainAgent(Context*, const v1::DrainAgentRequest* request,
                    v1::DrainAgentResponse* response) override {
    // The reason is repeated in every job that waits for the agent.
    const std::string reason = Printable(request->reason().substr(0, 500));
    return rpc::ToGrpc(core_.loop.Call([&](Turn& turn) -> absl::Status {
      ASSIGN_OR_RETURN(*response->mutable_agent(),
                       turn.scheduler.DrainAgent(request->name(), reason));
      return absl::OkStatus();
    }));
  }
  Status ResumeAgent(Context*, const v1::ResumeAgentRequest* request,
                     v1::ResumeAgentResponse* response) override {
    return rpc::ToGrpc(core_.loop.Call([&](Turn& turn) -> absl::Status {
      ASSIGN_OR_RETURN(*response->mutable_agent(), turn.scheduler.ResumeAgent(request->name()));
      return absl::OkStatus();
    }));
  }
  Status RemoveAgent(Context*, const v1::RemoveAgentRequest* request,
                     v1::RemoveAgentResponse*) override {
    return rpc::ToGrpc(core_.loop.Call(
        [&](Turn& turn) { return turn.scheduler.RemoveAgent(request->name(), turn.now); }));
  }

 private:
  Core& core_;
};

class RepoCalls final : public v1::RepoService::Service {
 public:
  explicit RepoCalls(Core& core) : core_(core) {}

  Status AddRepo(Context*, const v1::AddRepoRequest* request,
                 v1::AddRepoResponse* response) override {
    return Reply(server::AddRepo(core_, *request), response->mutable_repo());
  }
  Status ListRepos(Context*, const v1::ListReposRequest* request,
                   v1::ListReposResponse* response) override {
    return Reply(ServeListRepos(core_, *request), response);
  }
  Status RemoveRepo(Context*, const v1::RemoveRepoRequest* request,
                    v1::RemoveRepoResponse*) override {
    return rpc::ToGrpc(
        core_.loop.Call([&](Turn& turn) { return DeleteRepo(turn.database, request->name()); }));
  }
  Status IdentifyTree(Context*, const v1::IdentifyTreeRequest* request,
                      v1::IdentifyTreeResponse* response) override {
    return Reply(DescribeTree(core_, *request), response);
  }
  Status UploadTree(Context*, grpc::ServerReader<v1::UploadTreeRequest>* reader,
                    v1::UploadTreeResponse*) override {
    return rpc::ToGrpc(ReceiveTree(
        core_, [reader](v1::UploadTreeRequest& message) { return reader->Read(&message); }));
  }

 private:
  Core& core_;
};

class CacheCalls final : public v1::CacheService::Service {
 public:
  explicit CacheCalls(Core& core) : core_(core) {}

  Status ListResults(Context*, const v1::ListResultsRequest* request,
                     v1::ListResultsResponse* response) override {
    return Reply(ServeListResults(core_, *request), response);
  }
  Status GetResults(Context*, const v1::GetResultsRequest* request,
                    v1::GetResultsResponse* response) override {
    return Reply(server::GetResults(core_, *request), response);
  }
  Status EvictResults(Context*, const v1::EvictResultsRequest* request,
                      v1::EvictResultsResponse* response) override {
    return Reply(server::EvictResults(core_, *request), response);
  }
  Status PruneStorage(Context*, const v1::PruneStorageRequest*,
                      v1::PruneStorageResponse* response) override {
    return Reply(core_.janitor.Prune(), response);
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
    return rpc::ToGrpc(core_.loop.Call([&](Turn& turn) {
      return DeleteSecret(turn.database, request->repository(), request->name());
    }));
  }

 private:
  Core& core_;
};

}  // namespace

void AddUserServices(Core& core, Services& services) {
  services.push_back(std::make_unique<RunCalls>(core));
  services.push_back(std::make_unique<FleetCalls>(core));
  services.push_back(std::make_unique<RepoCalls>(core));
  services.push_back(std::make_unique<CacheCalls>(core));
  services.push_back(std::make_unique<SecretCalls>(core));
}

}  // namespace buildml::server
