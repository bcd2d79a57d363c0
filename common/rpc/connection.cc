#include "common/rpc/connection.h"

#include <grpc/grpc.h>
#include <grpc/support/log.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/api/message_sizes.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/status.h"

namespace buildml::rpc {
namespace {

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

absl::StatusOr<Connection> Connection::Open(const std::string& address, const std::string& token) {
  Connection connection;
  ASSIGN_OR_RETURN(connection.address_, ServerAddress::Parse(address));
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
  // Keepalive pings detect a dead server while a stream is idle.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 20000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);

  ASSIGN_OR_RETURN(const auto credentials, connection.address_.Credentials());
  connection.token_ = token;
  connection.channel_ = grpc::CreateCustomChannel(connection.address(), credentials, arguments);
  return connection;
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
