#include "common/rpc/connection.h"

#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/api/message_sizes.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/status.h"

namespace buildml::rpc {
namespace {

// How long a call waits to learn which of several addresses is the server's.
constexpr absl::Duration kChoosingTime = absl::Seconds(2);
// How long one of several channels is waited on before the next.
constexpr absl::Duration kChannelTurn = absl::Milliseconds(10);

bool HasFailed(grpc::Channel& channel) {
  return channel.GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_TRANSIENT_FAILURE;
}

void LogForGrpc(gpr_log_func_args* line) {
  // Drops gRPC's TLS messages: a failed handshake reaches its caller as an error anyway, and a
  // stranger could fill the log with them.
  if (absl::StrContains(line->file, "/tsi/") || absl::StrContains(line->file, "/security/")) return;
  // The same goes for this line about each connection that was reset before gRPC was given it.
  if (absl::StartsWith(line->message, "Failed getpeername")) return;
  LogWarning("gRPC: ", line->message);
}

}  // namespace

void StartGrpc() {
  // Turns off Abseil's deadlock detection, which Debian's build has on and whose cost grows with
  // the number of connections.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  gpr_set_log_function(LogForGrpc);
  // grpc_shutdown is never called: after a large transfer it waits up to ten seconds for a poller.
  grpc_init();
}

std::string NewToken() { return "bml_" + RandomHex(32); }

absl::StatusOr<std::string> ReadTokenFile(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, KiB(4)));
  return std::string(absl::StripAsciiWhitespace(text));
}

absl::StatusOr<Connection> Connection::Open(const std::string& addresses,
                                            const std::string& token) {
  ASSIGN_OR_RETURN(const std::vector<ServerAddress> servers, ServerAddress::ParseList(addresses));
  if (token.empty() || !std::all_of(token.begin(), token.end(), absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("the token is empty or holds characters that no token has");
  }
  StartGrpc();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(static_cast<int>(kLargestMessage.count()));
  arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, 64 << 10);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 3000);
  // Fixes the flow-control window, since one that gRPC sizes by itself lets a download pile up in
  // memory ahead of a slow disk.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 8 << 20);
  // Keepalive pings detect a dead server while a stream is idle. Where there is a standby, they
  // must do so by the time that it has taken over.
  const int silence_ms = servers.size() > 1 ? 10000 : 20000;
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, silence_ms);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, silence_ms);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);

  Connection connection;
  connection.token_ = token;
  for (const ServerAddress& server : servers) {
    ASSIGN_OR_RETURN(const auto credentials, server.Credentials());
    connection.routes_.push_back(
        {server, grpc::CreateCustomChannel(server.host_port, credentials, arguments)});
  }
  return connection;
}

const Connection::Route* Connection::FindConnected() const {
  const auto found = std::ranges::find_if(routes_, [](const Route& route) {
    return route.channel->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY;
  });
  return found == routes_.end() ? nullptr : &*found;
}

std::string Connection::address() const {
  const Route* route = FindConnected();
  return route == nullptr ? addresses() : route->address.host_port;
}

std::string Connection::addresses() const {
  return absl::StrJoin(routes_, ",", [](std::string* text, const Route& route) {
    text->append(route.address.host_port);
  });
}

const std::shared_ptr<grpc::Channel>& Connection::channel() const {
  if (routes_.size() == 1) return routes_.front().channel;
  const absl::Time deadline = SteadyNow() + kChoosingTime;
  while (Await(kChannelTurn) == State::kConnecting && SteadyNow() < deadline) {
  }
  if (const Route* route = FindConnected()) return route->channel;
  // A call fails at once on a channel that has failed, and on a silent one it would wait while
  // another server took over.
  const auto failed =
      std::ranges::find_if(routes_, [](const Route& route) { return HasFailed(*route.channel); });
  return (failed == routes_.end() ? routes_.front() : *failed).channel;
}

Connection::State Connection::Await(absl::Duration time) const {
  const auto all_have_failed = [this] {
    // Counts them, since asking each is also what makes it connect.
    return std::ranges::count_if(
               routes_, [](const Route& route) { return !HasFailed(*route.channel); }) == 0;
  };
  if (IsConnected()) return State::kConnected;
  const bool had_failed = all_have_failed();
  const absl::Time deadline = SteadyNow() + time;
  for (size_t turn = 0; !IsConnected(); ++turn) {
    const absl::Duration left = deadline - SteadyNow();
    if (left <= absl::ZeroDuration()) {
      return had_failed && all_have_failed() ? State::kUnreachable : State::kConnecting;
    }
    const absl::Duration wait = routes_.size() == 1 ? left : std::min(left, kChannelTurn);
    routes_[turn % routes_.size()].channel->WaitForConnected(
        gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                     gpr_time_from_nanos(absl::ToInt64Nanoseconds(wait), GPR_TIMESPAN)));
  }
  return State::kConnected;
}

std::string Connection::TlsProblem() const {
  for (const Route& route : routes_) {
    const std::string shown = route.address.ProbePin();
    if (shown.empty()) continue;
    return route.address.ExplainRefusal(shown, addresses());
  }
  return "";
}

std::unique_ptr<grpc::ClientContext> Connection::NewContext(absl::Duration timeout) const {
  auto context = std::make_unique<grpc::ClientContext>();
  context->AddMetadata("authorization", "Bearer " + token_);
  if (timeout != absl::InfiniteDuration()) {
    context->set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  }
  return context;
}

}  // namespace buildml::rpc
