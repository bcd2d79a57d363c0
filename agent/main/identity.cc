#include "agent/main/identity.h"

#include <grpcpp/channel.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "agent/logic/backoff.h"
#include "agent/os/interrupt.h"
#include "agent/os/signals.h"
#include "buildml/v1/tokens.grpc.pb.h"
#include "common/base/clock.h"
#include "common/base/digest.h"
#include "common/base/log.h"
#include "common/base/status.h"
#include "common/rpc/status.h"

namespace buildml::agent {
namespace {

constexpr absl::Duration kJoinCallTimeout = absl::Seconds(10);
// The longest wait for the server to recognise the agent's token. It is short because adopting
// running jobs waits for it.
constexpr absl::Duration kRecognitionTimeout = absl::Seconds(3);

// IdentityFile holds the token of an agent that has joined. ProposalFile holds a new token until
// the server is known to have accepted it.
Path IdentityFile(const StateFolder& state) { return state.root / "identity.token"; }
Path ProposalFile(const StateFolder& state) { return state.root / "identity.new"; }

// Asks the server whose token the connection has. kUnauthenticated unless it is the agent `name`'s.
absl::Status Recognise(const rpc::Connection& server, const std::string& name) {
  v1::GetOwnTokenResponse response;
  RETURN_IF_ERROR(rpc::FromGrpc(
      v1::TokenService::NewStub(server.channel())
          ->GetOwnToken(server.NewContext(kRecognitionTimeout).get(), {}, &response)));
  if (response.token().name() == "agent/" + name) return absl::OkStatus();
  return absl::UnauthenticatedError(absl::StrCat("its token is named ", response.token().name()));
}

// Waits for `time`, or until a server that was away is connected; kCancelled on a stop signal.
absl::Status PauseJoining(const rpc::Connection& server, absl::Duration time) {
  constexpr absl::Duration kSignalCheckInterval = absl::Milliseconds(50);
  const absl::Time deadline = SteadyNow() + time;
  const bool was_connected = server.IsConnected();
  while (!IsStopPending()) {
    if (SteadyNow() >= deadline) return absl::OkStatus();
    if (was_connected) {
      absl::SleepFor(kSignalCheckInterval);
    } else if (server.Await(kSignalCheckInterval) == rpc::Connection::State::kConnected) {
      return absl::OkStatus();
    }
  }
  return absl::CancelledError("stopped before joining");
}

absl::Status Worded(const rpc::Connection& server, const absl::Status& failure) {
  const std::string name = "the server at " + server.address();
  if (absl::IsUnauthenticated(failure) || absl::IsPermissionDenied(failure)) {
    return Annotate(failure, name + " refused this agent's join token");
  }
  if (!absl::IsUnavailable(failure)) return Annotate(failure, "cannot join " + name);
  const std::string problem = server.TlsProblem();
  return Annotate(problem.empty() ? failure : absl::UnavailableError(problem),
                  "cannot reach " + name);
}

absl::Status JoinPatiently(const rpc::Connection& server, const v1::JoinRequest& request,
                           absl::Duration patience) {
  const absl::Time start = SteadyNow();
  const absl::Time deadline = start + patience;
  absl::Time next_complaint = absl::InfinitePast();
  absl::StatusCode last_code = absl::StatusCode::kOk;
  for (Backoff backoff;;) {
    const auto stub = v1::TokenService::NewStub(server.channel());
    v1::JoinResponse response;
    absl::Status status =
        rpc::FromGrpc(stub->Join(server.NewContext(kJoinCallTimeout).get(), request, &response));
    if (status.ok()) {
      LogInfo("joined as ", request.name(), " in the pool ", response.token().pool());
      return status;
    }
    const bool is_taken = absl::IsAlreadyExists(status);
    const bool may_pass = is_taken || absl::IsUnavailable(status) || absl::IsCancelled(status) ||
                          absl::IsUnknown(status) || absl::IsDeadlineExceeded(status);
    if (!may_pass || SteadyNow() >= deadline) return Worded(server, status);
    if (SteadyNow() >= next_complaint || status.code() != last_code) {
      next_complaint = SteadyNow() + absl::Minutes(1);
      LogWarning(Worded(server, status).message(), "; will keep trying");
    }
    last_code = status.code();
    // Retries for a taken name slow down over time, because each refusal adds a line to the
    // server's audit log.
    const absl::Duration slowing = std::min((SteadyNow() - start) / 4, absl::Minutes(5));
    RETURN_IF_ERROR(
        PauseJoining(server, backoff.Next() + (is_taken ? slowing : absl::ZeroDuration())));
  }
}

absl::StatusOr<rpc::Connection> JoinAnew(const StateFolder& state, const JoinOptions& options) {
  const Path proposal = ProposalFile(state);
  if (!Exists(proposal)) RETURN_IF_ERROR(WriteFileDurably(proposal, rpc::NewToken() + "\n", 0600));
  ASSIGN_OR_RETURN(const std::string secret, rpc::ReadTokenFile(proposal));
  const absl::Status joined = JoinWith(state.instance_id, secret, options);
  // Drops the proposed secret, which the server may have refused because it was proposed before
  // under another name.
  if (absl::IsInvalidArgument(joined)) RETURN_IF_ERROR(RemoveTree(proposal));
  RETURN_IF_ERROR(joined);
  RETURN_IF_ERROR(Rename(proposal, IdentityFile(state)));
  RETURN_IF_ERROR(SyncDirectory(state.root));
  return rpc::Connection::Open(options.server, secret);
}

}  // namespace

absl::StatusOr<rpc::Connection> ConnectAsAgent(const StateFolder& state,
                                               const JoinOptions& options) {
  if (!Exists(IdentityFile(state))) return JoinAnew(state, options);
  ASSIGN_OR_RETURN(const std::string token, rpc::ReadTokenFile(IdentityFile(state)));
  absl::StatusOr<rpc::Connection> server = ConnectIfKnown(token, options);
  return absl::IsUnauthenticated(server.status()) ? JoinAnew(state, options) : server;
}

absl::StatusOr<rpc::Connection> ConnectIfKnown(const std::string& token,
                                               const JoinOptions& options) {
  ASSIGN_OR_RETURN(rpc::Connection server, rpc::Connection::Open(options.server, token));
  absl::Status known = Recognise(server, options.name);
  if (absl::IsUnavailable(known)) LogWarning(Worded(server, known).message());
  if (!absl::IsUnauthenticated(known)) return server;
  LogWarning("the server does not know this agent as ", options.name,
             ", so it joins anew: ", known.message());
  return known;
}

absl::Status JoinWith(const std::string& instance_id, const std::string& token,
                      const JoinOptions& options) {
  ASSIGN_OR_RETURN(const std::string join_token, options.join_token());
  ASSIGN_OR_RETURN(const rpc::Connection joining,
                   rpc::Connection::Open(options.server, join_token));
  v1::JoinRequest request;
  request.set_name(options.name);
  request.set_instance_id(instance_id);
  request.set_secret_sha256(Sha256Hex(token));
  return JoinPatiently(joining, request, options.patience);
}

}  // namespace buildml::agent
