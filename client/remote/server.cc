#include "client/remote/server.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <algorithm>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "buildml/v1/cache.grpc.pb.h"
#include "buildml/v1/fleet.grpc.pb.h"
#include "buildml/v1/repos.grpc.pb.h"
#include "buildml/v1/runs.grpc.pb.h"
#include "buildml/v1/secrets.grpc.pb.h"
#include "client/remote/calls.h"
#include "client/terminal/interrupt.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/rpc/status.h"

namespace buildml::client {
namespace {

using Cache = v1::CacheService::Stub;
using Fleet = v1::FleetService::Stub;
using Repos = v1::RepoService::Stub;
using Runs = v1::RunService::Stub;
using Secrets = v1::SecretService::Stub;

constexpr absl::Duration kConnectTimeout = absl::Seconds(4);

bool Reachable(const rpc::Connection& server) {
  const absl::Time deadline = SteadyNow() + kConnectTimeout;
  while (true) {
    const rpc::Connection::State state = server.Await(absl::Milliseconds(100));
    if (state == rpc::Connection::State::kConnected) return true;
    if (state == rpc::Connection::State::kUnreachable) return false;
    if (Interrupted() || SteadyNow() >= deadline) return false;
  }
}

template <typename Request>
Request AboutJob(int64_t run_id, const std::string& job) {
  Request request;
  request.set_run_id(run_id);
  request.set_job(job);
  return request;
}

template <typename Request>
Request Named(const std::string& name) {
  Request request;
  request.set_name(name);
  return request;
}

absl::Status UploadOnce(const rpc::Connection& server, const v1::UploadTreeRequest& header,
                        const Server::ByteSource& pack) {
  Repos stub(server.channel());
  const Call call(server);
  v1::UploadTreeResponse response;
  const auto stream = stub.UploadTree(call.context(), &response);
  bool open = stream->Write(header);
  v1::UploadTreeRequest piece;
  absl::Status packed = pack([&](absl::string_view bytes) {
    piece.set_data(bytes.data(), bytes.size());
    open = open && stream->Write(piece);
    return open ? absl::OkStatus() : absl::CancelledError("the stream has closed");
  });
  // Returns the packing error only if the stream is still open. If the server closed it, the
  // server's status below says why.
  if (open && !packed.ok()) {
    call.context()->TryCancel();
    stream->Finish();
    return packed;
  }
  stream->WritesDone();
  return call.Result(stream->Finish());
}

}  // namespace

Server::Server(const rpc::Connection& connection)
    : connection_(connection),
      reconnector_{.reachable = [connection] { return Reachable(connection); },
                   .now = SteadyNow,
                   .pause = Pause} {}

absl::StatusOr<Server> Server::Connect(const std::string& address, const std::string& token) {
  ASSIGN_OR_RETURN(const rpc::Connection connection, rpc::Connection::Open(address, token));
  if (Reachable(connection)) return Server(connection);
  if (Interrupted()) return InterruptedError();
  if (const std::string problem = connection.TlsProblem(); !problem.empty()) {
    return absl::UnavailableError(
        absl::StrCat("cannot use the server at ", connection.address(), ": ", problem));
  }
  return absl::UnavailableError(absl::StrCat(
      "cannot reach the server at ", address,
      "; check the address, or start a server on this machine with `buildctl-ml dev`"));
}

void Server::SetPatience(absl::Duration patience, std::function<void(const std::string&)> notify) {
  reconnector_.patience = patience;
  reconnector_.notify = std::move(notify);
}

absl::StatusOr<v1::SubmitRunResponse> Server::SubmitRun(const v1::SubmitRunRequest& request) const {
  // The key makes it safe for Ask to repeat the call.
  BUILDML_CHECK(!request.idempotency_key().empty());
  return Ask(*this, &Runs::SubmitRun, request);
}

absl::StatusOr<v1::PlanRunResponse> Server::PlanRun(const v1::PlanRunRequest& request) const {
  return Ask(*this, &Runs::PlanRun, request);
}

absl::StatusOr<v1::Run> Server::GetRun(int64_t run_id) const {
  v1::GetRunRequest request;
  request.set_run_id(run_id);
  ASSIGN_OR_RETURN(const auto response, Ask(*this, &Runs::GetRun, request));
  return response.run();
}

absl::StatusOr<std::vector<v1::Run>> Server::ListRuns(v1::ListRunsRequest request,
                                                      int limit) const {
  return AskPages(*this, &Runs::ListRuns, std::move(request), &v1::ListRunsResponse::mutable_runs,
                  limit);
}

absl::StatusOr<std::vector<v1::Job>> Server::ListJobs(int64_t run_id,
                                                      const std::string& job) const {
  return AskPages(*this, &Runs::ListJobs, AboutJob<v1::ListJobsRequest>(run_id, job),
                  &v1::ListJobsResponse::mutable_jobs);
}

absl::StatusOr<v1::Run> Server::CancelRun(int64_t run_id, const std::string& job) const {
  const auto request = AboutJob<v1::CancelRunRequest>(run_id, job);
  ASSIGN_OR_RETURN(const auto response, Ask(*this, &Runs::CancelRun, request));
  return response.run();
}

absl::StatusOr<v1::Run> Server::RetryRun(int64_t run_id, const std::string& job) const {
  const auto request = AboutJob<v1::RetryRunRequest>(run_id, job);
  ASSIGN_OR_RETURN(const auto response, AskOnce(*this, &Runs::RetryRun, request));
  return response.run();
}

absl::StatusOr<v1::ExplainJobResponse> Server::ExplainJob(int64_t run_id,
                                                          const std::string& job) const {
  return Ask(*this, &Runs::ExplainJob, AboutJob<v1::ExplainJobRequest>(run_id, job));
}

absl::Status Server::WatchRun(
    const v1::WatchRunRequest& request, absl::Time deadline,
    const std::function<void(const v1::WatchRunResponse&)>& on_change) const {
  const auto watch = [&] {
    Runs stub(connection_.channel());
    const Call call(connection_, deadline);
    v1::WatchRunResponse change;
    bool ended = false;
    absl::Status status = call.ReadAll(*stub.WatchRun(call.context(), request),
                                       [&](const v1::WatchRunResponse& part) {
                                         change.MergeFrom(part);
                                         if (change.has_run()) {
                                           ended = HasEnded(change.run().state());
                                           on_change(change);
                                           change.Clear();
                                         }
                                         return absl::OkStatus();
                                       });
    if (ended) return absl::OkStatus();
    status.Update(Explain(connection_, absl::UnavailableError("it closed the stream")));
    return status;
  };
  return reconnector_.Persist(watch, deadline);
}

absl::Status Server::ReadLog(
    v1::ReadLogRequest request,
    const std::function<absl::Status(const v1::ReadLogResponse&)>& on_piece) const {
  return reconnector_.Persist([&] {
    Runs stub(connection_.channel());
    const Call call(connection_);
    const auto stream = stub.ReadLog(call.context(), request);
    return call.ReadAll(*stream, [&](const v1::ReadLogResponse& piece) {
      request.set_attempt(piece.attempt());
      request.set_offset(piece.offset() + std::ssize(piece.data()));
      return on_piece(piece);
    });
  });
}

absl::Status Server::Download(const v1::File& file, const Path& destination,
                              const rpc::Progress& progress) const {
  return reconnector_.Persist([&] {
    const absl::Status status = rpc::DownloadBlob(connection_, file, destination, progress);
    // Only a lost connection is blamed on the server. Other failures may be local, such as a full
    // disk.
    const bool lost = IsLostConnection(status) || absl::IsUnknown(status);
    return lost ? Explain(connection_, absl::UnavailableError(status.message())) : status;
  });
}

absl::StatusOr<v1::Repo> Server::AddRepo(const v1::AddRepoRequest& request) const {
  ASSIGN_OR_RETURN(const auto response, AskOnce(*this, &Repos::AddRepo, request));
  return response.repo();
}

absl::StatusOr<std::vector<v1::Repo>> Server::ListRepos() const {
  return AskPages(*this, &Repos::ListRepos, v1::ListReposRequest(),
                  &v1::ListReposResponse::mutable_repos);
}

absl::Status Server::RemoveRepo(const std::string& name) const {
  return AskOnce(*this, &Repos::RemoveRepo, Named<v1::RemoveRepoRequest>(name)).status();
}

absl::StatusOr<v1::IdentifyTreeResponse> Server::IdentifyTree(
    const v1::IdentifyTreeRequest& request) const {
  return Ask(*this, &Repos::IdentifyTree, request);
}

absl::Status Server::UploadTree(const v1::UploadTreeRequest& header, const ByteSource& pack) const {
  return reconnector_.Persist([&] { return UploadOnce(connection_, header, pack); });
}

absl::StatusOr<std::vector<v1::Agent>> Server::ListAgents() const {
  return AskPages(*this, &Fleet::ListAgents, v1::ListAgentsRequest(),
                  &v1::ListAgentsResponse::mutable_agents);
}

absl::StatusOr<v1::Agent> Server::DrainAgent(const std::string& name,
                                             const std::string& reason) const {
  auto request = Named<v1::DrainAgentRequest>(name);
  request.set_reason(reason);
  ASSIGN_OR_RETURN(const auto response, AskOnce(*this, &Fleet::DrainAgent, request));
  return response.agent();
}

absl::StatusOr<v1::Agent> Server::ResumeAgent(const std::string& name) const {
  const auto request = Named<v1::ResumeAgentRequest>(name);
  ASSIGN_OR_RETURN(const auto response, AskOnce(*this, &Fleet::ResumeAgent, request));
  return response.agent();
}

absl::Status Server::RemoveAgent(const std::string& name) const {
  return AskOnce(*this, &Fleet::RemoveAgent, Named<v1::RemoveAgentRequest>(name)).status();
}

absl::StatusOr<std::vector<v1::Result>> Server::ListResults(const v1::ResultFilter& filter,
                                                            int limit) const {
  v1::ListResultsRequest request;
  *request.mutable_filter() = filter;
  return AskPages(*this, &Cache::ListResults, request, &v1::ListResultsResponse::mutable_results,
                  limit);
}

absl::StatusOr<std::vector<v1::Result>> Server::GetResults(const std::string& key) const {
  v1::GetResultsRequest request;
  request.set_key(key);
  ASSIGN_OR_RETURN(const auto response, Ask(*this, &Cache::GetResults, request));
  return std::vector<v1::Result>(response.results().begin(), response.results().end());
}

absl::StatusOr<v1::EvictResultsResponse> Server::EvictResults(const v1::ResultFilter& filter,
                                                              bool all) const {
  v1::EvictResultsRequest request;
  *request.mutable_filter() = filter;
  request.set_all(all);
  return AskOnce(*this, &Cache::EvictResults, request);
}

absl::StatusOr<v1::EvictCompilesResponse> Server::EvictCompiles(
    const v1::EvictCompilesRequest& request) const {
  return AskOnce(*this, &Cache::EvictCompiles, request);
}

absl::StatusOr<v1::PruneStorageResponse> Server::PruneStorage() const {
  return AskOnce(*this, &Cache::PruneStorage, v1::PruneStorageRequest());
}

absl::StatusOr<v1::Secret> Server::SetSecret(const v1::SetSecretRequest& request) const {
  ASSIGN_OR_RETURN(const auto response, AskOnce(*this, &Secrets::SetSecret, request));
  return response.secret();
}

absl::StatusOr<std::vector<v1::Secret>> Server::ListSecrets() const {
  return AskPages(*this, &Secrets::ListSecrets, v1::ListSecretsRequest(),
                  &v1::ListSecretsResponse::mutable_secrets);
}

absl::Status Server::RemoveSecret(const std::string& name, const std::string& repository) const {
  auto request = Named<v1::RemoveSecretRequest>(name);
  request.set_repository(repository);
  return AskOnce(*this, &Secrets::RemoveSecret, request).status();
}

}  // namespace buildml::client
