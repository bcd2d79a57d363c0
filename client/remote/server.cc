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
#include "client/terminal/interrupt.h"
#include "common/api/terms.h"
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
constexpr int kPageSize = 1000;

bool Reachable(const rpc::Connection& server) {
  grpc::Channel& channel = *server.channel();
  const absl::Time deadline = absl::Now() + kConnectTimeout;
  while (true) {
    const grpc_connectivity_state state = channel.GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_READY) return true;
    // A channel makes progress only while it is waited on, so even a failed one gets a turn.
    const bool failed = state == GRPC_CHANNEL_TRANSIENT_FAILURE;
    const absl::Time turn_end = absl::Now() + absl::Milliseconds(100);
    const bool changed = channel.WaitForStateChange(state, absl::ToChronoTime(turn_end));
    if ((failed && !changed) || Interrupted() || absl::Now() >= deadline) return false;
  }
}

bool IsLostConnection(const absl::Status& status) {
  // A stopping server cancels its calls, and gRPC reports some broken sockets as unknown errors.
  return absl::IsUnavailable(status) || absl::IsCancelled(status) ||
         (absl::IsUnknown(status) && status.message() == "Stream removed");
}

// Words a call's failure for the user, with the codes that the header promises.
absl::Status Explain(const rpc::Connection& server, const absl::Status& status) {
  if (status.ok()) return status;
  if (Interrupted()) return InterruptedError();
  const std::string name = absl::StrCat("the server at ", server.address());
  if (IsLostConnection(status)) {
    const absl::string_view why =
        absl::IsUnavailable(status) ? status.message() : "it closed the connection";
    return absl::UnavailableError(absl::StrCat("lost ", name, ": ", why));
  }
  switch (status.code()) {
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return Annotate(status, absl::StrCat(name, " refused the token"));
    case absl::StatusCode::kUnimplemented:
      return absl::AbortedError(absl::StrCat(name, " is not buildd-ml, or is too old for this"));
    case absl::StatusCode::kUnknown:
    case absl::StatusCode::kInternal:
    case absl::StatusCode::kResourceExhausted:
    case absl::StatusCode::kDataLoss:
      return absl::AbortedError(absl::StrCat(name, " failed: ", status.message()));
    default:
      return status;
  }
}

// One call's context, which an interrupt cancels. Calls have no time limit of their own: some wait
// on a git remote, and the channel's pings find a server that has died.
class Call {
 public:
  explicit Call(const rpc::Connection& server, absl::Time deadline = absl::InfiniteFuture())
      : server_(server),
        context_(server.NewContext(deadline - absl::Now())),
        cancel_([this] { context_->TryCancel(); }) {}

  grpc::ClientContext* context() const { return context_.get(); }
  absl::Status Result(const grpc::Status& status) const {
    return Explain(server_, rpc::FromGrpc(status));
  }

  // Hands each message to `take`, whose error ends the stream.
  template <typename Message, typename Take>
  absl::Status ReadAll(grpc::ClientReader<Message>& stream, const Take& take) const {
    absl::Status taken;
    Message message;
    while (taken.ok() && stream.Read(&message)) taken = take(message);
    if (!taken.ok()) context_->TryCancel();
    taken.Update(Result(stream.Finish()));
    return taken;
  }

 private:
  const rpc::Connection& server_;
  const std::unique_ptr<grpc::ClientContext> context_;
  const OnInterrupt cancel_;
};

template <typename Stub, typename Request, typename Response>
using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

template <typename Stub, typename Request, typename Response>
absl::StatusOr<Response> AskOnce(const rpc::Connection& server,
                                 Method<Stub, Request, Response> method, const Request& request) {
  Stub stub(server.channel());
  const Call call(server);
  Response response;
  RETURN_IF_ERROR(call.Result((stub.*method)(call.context(), request, &response)));
  return response;
}

template <typename Stub, typename Request, typename Response>
absl::StatusOr<Response> Ask(const rpc::Connection& server, const Reconnector& reconnector,
                             Method<Stub, Request, Response> method, const Request& request) {
  absl::StatusOr<Response> response;
  RETURN_IF_ERROR(reconnector.Persist([&] {
    response = AskOnce(server, method, request);
    return response.status();
  }));
  return response;
}

template <typename Stub, typename Request, typename Response, typename Item>
absl::StatusOr<std::vector<Item>> AskPages(
    const rpc::Connection& server, const Reconnector& reconnector,
    Method<Stub, Request, Response> method, Request request,
    google::protobuf::RepeatedPtrField<Item>* (Response::*field)(), int limit = 0) {
  std::vector<Item> items;
  do {
    const int wanted = limit > 0 ? limit - static_cast<int>(items.size()) : kPageSize;
    if (wanted <= 0) break;
    request.set_page_size(std::min(wanted, kPageSize));
    ASSIGN_OR_RETURN(Response page, Ask(server, reconnector, method, request));
    for (Item& item : *(page.*field)()) items.push_back(std::move(item));
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return items;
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
  // When the server closed the stream, its own status says why.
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
                   .now = absl::Now,
                   .pause = Pause} {}

absl::StatusOr<Server> Server::Connect(const std::string& address, const std::string& token) {
  ASSIGN_OR_RETURN(const rpc::Connection connection, rpc::Connection::Open(address, token));
  if (Reachable(connection)) return Server(connection);
  if (Interrupted()) return InterruptedError();
  return absl::UnavailableError(absl::StrCat(
      "cannot reach the server at ", address,
      "; check the address, or start a server on this machine with `buildctl-ml dev`"));
}

void Server::SetPatience(absl::Duration patience, std::function<void(const std::string&)> notify) {
  reconnector_.patience = patience;
  reconnector_.notify = std::move(notify);
}

absl::StatusOr<v1::SubmitRunResponse> Server::SubmitRun(const v1::SubmitRunRequest& request) const {
  BUILDML_CHECK(!request.idempotency_key().empty());  // It is what makes repeating safe.
  return Ask(connection_, reconnector_, &Runs::SubmitRun, request);
}

absl::StatusOr<v1::PlanRunResponse> Server::PlanRun(const v1::RunRequest& run) const {
  v1::PlanRunRequest request;
  *request.mutable_request() = run;
  return Ask(connection_, reconnector_, &Runs::PlanRun, request);
}

absl::StatusOr<v1::Run> Server::GetRun(int64_t run_id) const {
  v1::GetRunRequest request;
  request.set_run_id(run_id);
  ASSIGN_OR_RETURN(const auto response, Ask(connection_, reconnector_, &Runs::GetRun, request));
  return response.run();
}

absl::StatusOr<std::vector<v1::Run>> Server::ListRuns(v1::ListRunsRequest request,
                                                      int limit) const {
  return AskPages(connection_, reconnector_, &Runs::ListRuns, std::move(request),
                  &v1::ListRunsResponse::mutable_runs, limit);
}

absl::StatusOr<std::vector<v1::Job>> Server::ListJobs(int64_t run_id,
                                                      const std::string& job) const {
  return AskPages(connection_, reconnector_, &Runs::ListJobs,
                  AboutJob<v1::ListJobsRequest>(run_id, job), &v1::ListJobsResponse::mutable_jobs);
}

absl::StatusOr<v1::Run> Server::CancelRun(int64_t run_id, const std::string& job) const {
  const auto request = AboutJob<v1::CancelRunRequest>(run_id, job);
  ASSIGN_OR_RETURN(const auto response, Ask(connection_, reconnector_, &Runs::CancelRun, request));
  return response.run();
}

absl::StatusOr<v1::Run> Server::RetryRun(int64_t run_id, const std::string& job) const {
  const auto request = AboutJob<v1::RetryRunRequest>(run_id, job);
  ASSIGN_OR_RETURN(const auto response, AskOnce(connection_, &Runs::RetryRun, request));
  return response.run();
}

absl::StatusOr<v1::ExplainJobResponse> Server::ExplainJob(int64_t run_id,
                                                          const std::string& job) const {
  return Ask(connection_, reconnector_, &Runs::ExplainJob,
             AboutJob<v1::ExplainJobRequest>(run_id, job));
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
    // Any other failure may be this machine's, such as a full disk.
    const bool lost = IsLostConnection(status) || absl::IsUnknown(status);
    return lost ? Explain(connection_, absl::UnavailableError(status.message())) : status;
  });
}

absl::StatusOr<v1::Repo> Server::AddRepo(const v1::AddRepoRequest& request) const {
  ASSIGN_OR_RETURN(const auto response, AskOnce(connection_, &Repos::AddRepo, request));
  return response.repo();
}

absl::StatusOr<std::vector<v1::Repo>> Server::ListRepos() const {
  return AskPages(connection_, reconnector_, &Repos::ListRepos, v1::ListReposRequest(),
                  &v1::ListReposResponse::mutable_repos);
}

absl::Status Server::RemoveRepo(const std::string& name) const {
  return AskOnce(connection_, &Repos::RemoveRepo, Named<v1::RemoveRepoRequest>(name)).status();
}

absl::StatusOr<v1::IdentifyTreeResponse> Server::IdentifyTree(
    const v1::IdentifyTreeRequest& request) const {
  return Ask(connection_, reconnector_, &Repos::IdentifyTree, request);
}

absl::Status Server::UploadTree(const v1::UploadTreeRequest& header, const ByteSource& pack) const {
  return reconnector_.Persist([&] { return UploadOnce(connection_, header, pack); });
}

absl::StatusOr<std::vector<v1::Agent>> Server::ListAgents() const {
  return AskPages(connection_, reconnector_, &Fleet::ListAgents, v1::ListAgentsRequest(),
                  &v1::ListAgentsResponse::mutable_agents);
}

absl::StatusOr<v1::Agent> Server::DrainAgent(const std::string& name,
                                             const std::string& reason) const {
  auto request = Named<v1::DrainAgentRequest>(name);
  request.set_reason(reason);
  ASSIGN_OR_RETURN(const auto response, AskOnce(connection_, &Fleet::DrainAgent, request));
  return response.agent();
}

absl::StatusOr<v1::Agent> Server::ResumeAgent(const std::string& name) const {
  const auto request = Named<v1::ResumeAgentRequest>(name);
  ASSIGN_OR_RETURN(const auto response, AskOnce(connection_, &Fleet::ResumeAgent, request));
  return response.agent();
}

absl::Status Server::RemoveAgent(const std::string& name) const {
  return AskOnce(connection_, &Fleet::RemoveAgent, Named<v1::RemoveAgentRequest>(name)).status();
}

absl::StatusOr<std::vector<v1::Result>> Server::ListResults(const v1::ResultFilter& filter,
                                                            int limit) const {
  v1::ListResultsRequest request;
  *request.mutable_filter() = filter;
  return AskPages(connection_, reconnector_, &Cache::ListResults, request,
                  &v1::ListResultsResponse::mutable_results, limit);
}

absl::StatusOr<std::vector<v1::Result>> Server::GetResults(const std::string& key) const {
  v1::GetResultsRequest request;
  request.set_key(key);
  ASSIGN_OR_RETURN(const auto response,
                   Ask(connection_, reconnector_, &Cache::GetResults, request));
  return std::vector<v1::Result>(response.results().begin(), response.results().end());
}

absl::StatusOr<v1::EvictResultsResponse> Server::EvictResults(const v1::ResultFilter& filter,
                                                              bool all) const {
  v1::EvictResultsRequest request;
  *request.mutable_filter() = filter;
  request.set_all(all);
  return AskOnce(connection_, &Cache::EvictResults, request);
}

absl::StatusOr<v1::PruneStorageResponse> Server::PruneStorage() const {
  return AskOnce(connection_, &Cache::PruneStorage, v1::PruneStorageRequest());
}

absl::StatusOr<v1::Secret> Server::SetSecret(const v1::SetSecretRequest& request) const {
  ASSIGN_OR_RETURN(const auto response, AskOnce(connection_, &Secrets::SetSecret, request));
  return response.secret();
}

absl::StatusOr<std::vector<v1::Secret>> Server::ListSecrets() const {
  return AskPages(connection_, reconnector_, &Secrets::ListSecrets, v1::ListSecretsRequest(),
                  &v1::ListSecretsResponse::mutable_secrets);
}

absl::Status Server::RemoveSecret(const std::string& name, const std::string& repository) const {
  auto request = Named<v1::RemoveSecretRequest>(name);
  request.set_repository(repository);
  return AskOnce(connection_, &Secrets::RemoveSecret, request).status();
}

}  // namespace buildml::client
