#include "agent/connection/server_connection.h"

#include <grpcpp/channel.h>

#include <algorithm>
#include <random>
#include <thread>

#include "agent/logic/reconnect_policy.h"
#include "buildml/v1/agent.grpc.pb.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/periodic_task.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/rpc/status.h"
#include "common/rpc/transfer.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kAppendTimeout = absl::Minutes(1);
constexpr absl::Duration kIdTokenTimeout = absl::Seconds(15);
// Longer than a credential helper may take.
constexpr absl::Duration kLoginTimeout = absl::Minutes(3);
constexpr absl::Duration kCancelCheckInterval = absl::Milliseconds(100);

void LogWelcome(const std::string& address, const v1::Welcome& welcome) {
  LogInfo("connected to ", address);
  if (welcome.program_version() == ProgramVersion()) return;
  const int protocol = std::min(welcome.protocol_version(), kProtocolVersion);
  LogInfo("the server is version ", welcome.program_version(), " and this agent ", ProgramVersion(),
          "; both keep to protocol ", protocol);
}

// Has `canceller` end the call of `context` once `cancelled`. Both must outlive it.
void CancelWhen(const Cancelled& cancelled, grpc::ClientContext& context, PeriodicTask& canceller) {
  canceller.Start(kCancelCheckInterval, [&] {
    if (cancelled()) context.TryCancel();
    return kCancelCheckInterval;
  });
}

}  // namespace

absl::Status ServerConnection::Run(const v1::Hello& hello, ReportQueue& reports,
                                   const OrderHandler& handler, bool gives_way,
                                   const std::function<bool(const absl::Status&)>& goes_on) {
  ReconnectPolicy reconnect_policy(connection_.addresses(), gives_way);
  std::random_device random;
  while (!closed_.raised()) {
    bool attached = false;
    absl::Status status = Attach(hello, reports, [&](const v1::AttachResponse& orders) {
      if (!std::exchange(attached, true)) LogWelcome(connection_.address(), orders.welcome());
      handler(orders);
    });
    if (closed_.raised()) break;
    if (goes_on && !goes_on(status)) return status;
    const double chance = std::uniform_real_distribution<>()(random);
    ASSIGN_OR_RETURN(const ReconnectPolicy::Plan plan,
                     reconnect_policy.After(status, attached, SteadyNow(), chance));
    if (!plan.complaint.empty()) LogWarning(plan.complaint);
    Pause(plan.pause);
  }
  return absl::OkStatus();
}

absl::Status ServerConnection::Attach(const v1::Hello& hello, ReportQueue& reports,
                                      const OrderHandler& handler) {
  const auto context = connection_.NewContext();
  {
    const absl::MutexLock lock(&mutex_);
    RETURN_IF_ERROR(closed_.Check());
    context_ = context.get();
  }
  const auto stub = v1::AgentService::NewStub(connection_.channel());
  const auto stream = stub->Attach(context.get());
  std::optional<v1::AttachRequest> message = reports.Open();
  *message->mutable_hello() = hello;
  std::thread writer([&] {
    while (message && stream->Write(*message)) message = reports.Next();
  });
  for (v1::AttachResponse orders; stream->Read(&orders);) handler(orders);
  reports.Close();
  writer.join();
  absl::Status status = rpc::FromGrpc(stream->Finish());
  const absl::MutexLock lock(&mutex_);
  context_ = nullptr;
  return status;
}

// Waits for `time`, or until a server that was away is connected.
void ServerConnection::Pause(absl::Duration time) const {
  if (connection_.IsConnected()) {
    closed_.Sleep(time);
    return;
  }
  const absl::Time start = SteadyNow();
  while (!closed_.raised() && SteadyNow() < start + time) {
    if (connection_.Await(absl::Milliseconds(100)) == rpc::Connection::State::kConnected) return;
  }
}

void ServerConnection::Close() {
  const absl::MutexLock lock(&mutex_);
  closed_.Raise();
  if (context_ != nullptr) context_->TryCancel();
}

absl::StatusOr<int64_t> ServerConnection::AppendLog(const v1::AppendLogRequest& request) {
  v1::AppendLogResponse response;
  RETURN_IF_ERROR(rpc::FromGrpc(
      v1::AgentService::NewStub(connection_.channel())
          ->AppendLog(connection_.NewContext(kAppendTimeout).get(), request, &response)));
  return response.size();
}

absl::StatusOr<v1::RegistryLogin> ServerConnection::GetLogin(const v1::GetLoginRequest& request,
                                                             const Cancelled& cancelled) {
  const auto context = connection_.NewContext(kLoginTimeout);
  PeriodicTask canceller;
  canceller.Start(kCancelCheckInterval, [&] {
    if (cancelled()) context->TryCancel();
    return kCancelCheckInterval;
  });
  v1::GetLoginResponse response;
  RETURN_IF_ERROR(rpc::FromGrpc(v1::AgentService::NewStub(connection_.channel())
                                    ->GetLogin(context.get(), request, &response)));
  return response.login();
}

absl::StatusOr<std::vector<std::string>> ServerConnection::FetchSource(
    const v1::FetchSourceRequest& request, const ByteSink& pack, const Cancelled& cancelled) {
  const auto context = connection_.NewContext();
  // Polls `cancelled` from another thread, because Read may block for minutes while the server
  // makes a large pack.
  PeriodicTask canceller;
  CancelWhen(cancelled, *context, canceller);
  const auto stub = v1::AgentService::NewStub(connection_.channel());
  const auto stream = stub->FetchSource(context.get(), request);
  std::vector<std::string> shallow;
  absl::Status status;
  for (v1::FetchSourceResponse piece; status.ok() && stream->Read(&piece);) {
    shallow.insert(shallow.end(), piece.shallow().begin(), piece.shallow().end());
    status = pack(piece.data());
  }
  if (!status.ok()) context->TryCancel();
  status.Update(rpc::FromGrpc(stream->Finish()));
  RETURN_IF_ERROR(status);
  return shallow;
}

absl::StatusOr<v1::IssueIdTokenResponse> ServerConnection::IssueIdToken(
    const v1::IssueIdTokenRequest& request, const Cancelled& cancelled) {
  const auto context = connection_.NewContext(kIdTokenTimeout);
  PeriodicTask canceller;
  CancelWhen(cancelled, *context, canceller);
  v1::IssueIdTokenResponse response;
  RETURN_IF_ERROR(rpc::FromGrpc(v1::AgentService::NewStub(connection_.channel())
                                    ->IssueIdToken(context.get(), request, &response)));
  return response;
}

absl::Status ServerConnection::Upload(const v1::File& file, int fd, const Cancelled& cancelled) {
  return rpc::UploadBlob(connection_, file, fd, [&](int64_t) { return !cancelled(); });
}

absl::Status ServerConnection::Download(const v1::File& file, const Path& destination,
                                        const Cancelled& cancelled) {
  return rpc::DownloadBlob(connection_, file, destination, [&](int64_t) { return !cancelled(); });
}

absl::Status ServerConnection::UploadBatch(const BlobBytes& blobs, const Cancelled& cancelled) {
  return rpc::UploadBlobs(connection_, blobs, [&](int64_t) { return !cancelled(); });
}

absl::StatusOr<BlobBytes> ServerConnection::DownloadBatch(const BlobSizes& sizes,
                                                          const Cancelled& cancelled) {
  return rpc::DownloadBlobs(connection_, sizes, [&](int64_t) { return !cancelled(); });
}

}  // namespace buildml::agent
