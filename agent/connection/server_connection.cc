#include "agent/connection/server_connection.h"

#include <grpcpp/channel.h>

#include <algorithm>
#include <random>
#include <thread>

#include "agent/connection/periodic_task.h"
#include "agent/logic/reconnect_policy.h"
#include "buildml/v1/agent.grpc.pb.h"
#include "common/api/terms.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/program.h"
#include "common/base/status.h"
#include "common/rpc/status.h"
#include "common/rpc/transfer.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kAppendTimeout = absl::Minutes(1);

void LogWelcome(const std::string& address, const v1::Welcome& welcome) {
  LogInfo("connected to ", address);
  if (welcome.program_version() == ProgramVersion()) return;
  const int protocol = std::min(welcome.protocol_version(), kProtocolVersion);
  LogInfo("the server is version ", welcome.program_version(), " and this agent ", ProgramVersion(),
          "; both keep to protocol ", protocol);
}

}  // namespace

absl::Status Link::Run(const v1::Hello& hello, Outbox& outbox, const OrderHandler& handler) {
  const std::string& address = connection_.address();
  Redial redial(address);
  std::random_device random;
  while (!closed_.raised()) {
    bool attached = false;
    const absl::Status status = Attach(hello, outbox, [&](const v1::AttachResponse& orders) {
      if (!std::exchange(attached, true)) LogWelcome(address, orders.welcome());
      handler(orders);
    });
    if (closed_.raised()) break;
    const double chance = std::uniform_real_distribution<>()(random);
    ASSIGN_OR_RETURN(const Redial::Plan plan, redial.After(status, attached, SteadyNow(), chance));
    if (!plan.complaint.empty()) LogWarning(plan.complaint);
    Pause(plan.pause);
  }
  return absl::OkStatus();
}

absl::Status Link::Attach(const v1::Hello& hello, Outbox& outbox, const OrderHandler& handler) {
  const auto context = connection_.NewContext();
  {
    const std::lock_guard lock(mutex_);
    RETURN_IF_ERROR(closed_.Check());
    context_ = context.get();
  }
  const auto stub = v1::AgentService::NewStub(connection_.channel());
  const auto stream = stub->Attach(context.get());
  std::optional<v1::AttachRequest> message = outbox.Open();
  *message->mutable_hello() = hello;
  std::thread writer([&] {
    while (message && stream->Write(*message)) message = outbox.Next();
  });
  for (v1::AttachResponse orders; stream->Read(&orders);) handler(orders);
  outbox.Close();
  writer.join();
  absl::Status status = rpc::FromGrpc(stream->Finish());
  const std::lock_guard lock(mutex_);
  context_ = nullptr;
  return status;
}

// A channel makes progress on connecting only while a thread waits on it, so a plain sleep would
// add seconds to every outage.
void Link::Pause(absl::Duration time) const {
  grpc::Channel& channel = *connection_.channel();
  if (channel.GetState(true) == GRPC_CHANNEL_READY) {
    closed_.Sleep(time);
    return;
  }
  const absl::Time start = SteadyNow();
  while (!closed_.raised() && SteadyNow() < start + time) {
    const gpr_timespec slice =
        gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(100, GPR_TIMESPAN));
    if (channel.WaitForConnected(slice)) return;
  }
}

void Link::Close() {
  const std::lock_guard lock(mutex_);
  closed_.Raise();
  if (context_ != nullptr) context_->TryCancel();
}

absl::StatusOr<int64_t> Link::AppendLog(const v1::AppendLogRequest& request) {
  v1::AppendLogResponse response;
  RETURN_IF_ERROR(rpc::FromGrpc(
      v1::AgentService::NewStub(connection_.channel())
          ->AppendLog(connection_.NewContext(kAppendTimeout).get(), request, &response)));
  return response.size();
}

absl::StatusOr<std::vector<std::string>> Link::FetchSource(const v1::FetchSourceRequest& request,
                                                           const ByteSink& pack,
                                                           const Cancelled& cancelled) {
  const auto context = connection_.NewContext();
  // The server may be silent for minutes while it makes a large pack.
  const Chore canceller(absl::Milliseconds(100), [&] {
    if (cancelled()) context->TryCancel();
  });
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

absl::Status Link::Upload(const v1::File& file, int fd, const Cancelled& cancelled) {
  return rpc::UploadBlob(connection_, file, fd, [&](int64_t) { return !cancelled(); });
}

absl::Status Link::Download(const v1::File& file, const Path& destination,
                            const Cancelled& cancelled) {
  return rpc::DownloadBlob(connection_, file, destination, [&](int64_t) { return !cancelled(); });
}

}  // namespace buildml::agent
