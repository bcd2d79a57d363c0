#include "server/api/grpc/agent_service.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "buildml/v1/agent.grpc.pb.h"
#include "common/api/message_sizes.h"
#include "common/api/reports.h"
#include "common/api/terms.h"
#include "common/base/log.h"
#include "common/base/paths.h"
#include "common/base/worker_pool.h"
#include "server/agents/assignments.h"
#include "server/agents/attempt_logins.h"
#include "server/agents/flaky_tests.h"
#include "server/agents/pod_messages.h"
#include "server/api/grpc/rpc_util.h"

namespace buildml::server {
namespace {

using Context = grpc::ServerContext;
using grpc::Status;

// The threads that work for Attach calls, since neither gRPC's callback threads nor the loop may
// wait.
struct AttachThreads {
  // The thread that starts writes. gRPC encodes and sends a message on the thread that starts its
  // write.
  WorkerPool writer{{.threads = 1}};
  // The threads for hellos, which read the database. They are apart from `output_checks`, so that
  // agents can connect while the bucket is slow.
  WorkerPool hellos{{.threads = 4}};
  // The threads for messages with outputs, which are looked for in the database, and on the disk or
  // in the bucket. A slow bucket holds one for each such stream.
  WorkerPool output_checks{{.threads = 8}};
};

bool ReportsOutputs(const v1::AttachRequest& message) {
  return std::ranges::any_of(message.attempts(), [](const v1::AttemptReport& report) {
    return !BlobsOf(report.outcome()).empty();
  });
}

// Turns the outcome into a host fault if an output is not in the blob store, or has an unsafe path.
void CheckOutputs(BlobStore& blobs, v1::Outcome& outcome) {
  for (const v1::File* file : BlobsOf(outcome)) {
    if (IsContainedPath(file->path()) && blobs.ProtectIfStored(file->sha256(), file->size())) {
      continue;
    }
    outcome = Failure(v1::FAILURE_KIND_HOST_FAULT,
                      absl::StrCat("the output ", file->path(), " did not reach the server"));
    return;
  }
}

// One Attach call. It takes no thread while it waits, and owns itself until gRPC is done with it.
class AttachCall final : public grpc::ServerBidiReactor<v1::AttachRequest, v1::AttachResponse>,
                         public AgentStream,
                         public std::enable_shared_from_this<AttachCall> {
 public:
  AttachCall(Readers& readers, Loop& loop, AgentConnections& connections, Assignments& assignments,
             BlobStore& blobs, const PodTokens& pod_tokens, AttachThreads& threads, Caller caller,
             std::string peer)
      : readers_(readers),
        loop_(loop),
        connections_(connections),
        assignments_(assignments),
        blobs_(blobs),
        pod_tokens_(pod_tokens),
        threads_(threads),
        caller_(std::move(caller)),
        peer_(std::move(peer)),
        first_orders_(is_pod() ? std::nullopt
                               : connections.unheard().OrdersFor(caller_.agent, peer_)) {}

  static AttachCall* Start(const std::shared_ptr<AttachCall>& call) {
    call->self_ = call;
    if (call->first_orders_) call->Send(*call->first_orders_);
    call->StartRead(&call->incoming_);
    return call.get();
  }

  // An order waits with the stream that it was meant for, and so never reaches a later one.
  void Send(v1::AttachResponse message) override {
    loop_.barrier().Then([self = shared_from_this(), message = std::move(message)]() mutable {
      self->Write(std::move(message));
    });
  }

  void Write(v1::AttachResponse message) {
    for (v1::Assignment& order : *message.mutable_start()) {
      if (is_pod() || !order.grant().has_pod()) continue;
      order.set_pod_credential(
          pod_tokens_.CredentialFor(caller_, order.execution_id(), order.attempt_id()));
    }
    absl::ReleasableMutexLock lock(&mutex_);
    if (closing_) return;
    assignments_.OnOrders(caller_.token, message);
    if (is_pod() && !message.forget().empty()) has_last_message_ = true;
    const v1::AttachResponse* const added = &outgoing_.emplace_back(std::move(message));
    if (std::exchange(writing_, true)) return;
    lock.Release();
    // `this` and `added` stay valid, since the call cannot finish while `writing_` is set.
    threads_.writer.Post([this, added] { StartWrite(added); });
  }

  void Close(const absl::Status& status) override {
    absl::ReleasableMutexLock lock(&mutex_);
    if (std::exchange(closing_, true)) return;
    status_ = rpc::ToGrpc(status);
    const Operation next = ClaimNextOperation();
    lock.Release();
    Begin(next);
  }

 private:
  // At most one of these is set.
  struct Operation {
    const v1::AttachResponse* write = nullptr;
    std::optional<Status> finish;
  };

  bool is_pod() const { return caller_.role == Role::kPod; }

  // Checks the stream's first message against the token, and drops any later hello. The token
  // decides the agent's name and pool, whatever a message says.
  absl::Status Admit(v1::AttachRequest& message) {
    if (is_pod()) message = FromPod(caller_, std::move(message), /*is_first=*/agent_.empty());
    if (message.has_host()) message.mutable_host()->set_pool(caller_.pool);
    if (!agent_.empty()) {
      message.clear_hello();
      if (!message.has_host() || message.host().has_cluster() == is_controller_) {
        return absl::OkStatus();
      }
      return absl::InvalidArgumentError("an agent cannot change between a host and a cluster");
    }
    if (message.hello().name().empty()) {
      return absl::InvalidArgumentError("the stream's first message needs a hello with a name");
    }
    RETURN_IF_ERROR(assignments_.OnHello(caller_, message));
    agent_ = message.hello().name();
    is_controller_ = message.host().has_cluster();
    return absl::OkStatus();
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Close(absl::OkStatus());
    was_heard_ = true;
    {
      const absl::MutexLock lock(&mutex_);
      if (closing_) return;
      ++messages_in_hand_;
    }
    if (ReportsOutputs(incoming_)) {
      threads_.output_checks.Post([self = self_] { self->HandleIncoming(); });
    } else if (agent_.empty()) {
      threads_.hellos.Post([self = self_] { self->HandleIncoming(); });
    } else {
      HandleIncoming();
    }
  }

  // Checks the message and gives it to the loop. No read is under way meanwhile, so messages stay
  // in order on whichever thread this runs.
  void HandleIncoming() {
    if (const absl::Status status = Admit(incoming_); !status.ok()) {
      LogWarning("refused an agent: ", status.message());
      Close(status);
      return ReleaseMessage();
    }
    if (first_orders_) DropForgottenAttempts(*first_orders_, incoming_);
    for (v1::AttemptReport& report : *incoming_.mutable_attempts()) {
      if (report.phase() == v1::ATTEMPT_PHASE_ENDED && !report.has_outcome()) {
        // An empty outcome would read as a success.
        *report.mutable_outcome() =
            Failure(v1::FAILURE_KIND_HOST_FAULT, "the agent gave no outcome");
      }
      if (!report.has_outcome()) continue;
      FitOutcome(*report.mutable_outcome());
      CheckOutputs(blobs_, *report.mutable_outcome());
    }
    assignments_.DisownOthers(caller_.token, incoming_);
    for (v1::AttemptReport& report : *incoming_.mutable_attempts()) {
      const absl::Status added = AddFlakyTests(readers_, blobs_, report);
      if (!added.ok()) LogWarning("cannot look for flaky tests: ", added.message());
    }
    if (IsClosing()) return ReleaseMessage();
    connections_.OnMessage(self_, std::exchange(incoming_, {}));
    // Reads the next message only once the loop has taken this one, so that an agent cannot flood
    // it.
    loop_.PostToScheduler([](auto&) { return absl::OkStatus(); },
                          [self = self_](const absl::Status&) { self->ReadNext(); });
  }

  void ReadNext() {
    StartRead(&incoming_);
    ReleaseMessage();
  }

  void ReleaseMessage() {
    absl::ReleasableMutexLock lock(&mutex_);
    --messages_in_hand_;
    const Operation next = ClaimNextOperation();
    lock.Release();
    Begin(next);
  }

  bool IsClosing() {
    const absl::MutexLock lock(&mutex_);
    return closing_;
  }

  void OnWriteDone(bool ok) override {
    absl::ReleasableMutexLock lock(&mutex_);
    outgoing_.pop_front();
    writing_ = false;
    closing_ = closing_ || !ok;
    const Operation next = ClaimNextOperation();
    lock.Release();
    Begin(next);
  }

  void OnDone() override {
    const std::shared_ptr<AttachCall> last = std::move(self_);
    if (!was_heard_ && !is_pod()) connections_.unheard().OnSilentStream(caller_.agent, peer_);
    if (!agent_.empty()) assignments_.OnClosed(caller_.token);
    connections_.OnClosed(last);
  }

  // The write or the finish that is now due, if any. The caller must Begin it.
  Operation ClaimNextOperation() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (writing_) return {};
    if (has_last_message_ && outgoing_.empty() && !std::exchange(closing_, true)) {
      status_ = {grpc::UNAUTHENTICATED, "the Pod's attempt has ended"};
    }
    if (closing_) {
      if (messages_in_hand_ > 0 || std::exchange(finished_, true)) return {};
      return {.finish = status_};
    }
    if (outgoing_.empty()) return {};
    writing_ = true;
    return {.write = &outgoing_.front()};
  }

  // gRPC can run a reaction inside these calls, so they are made without the lock.
  void Begin(const Operation& operation) ABSL_LOCKS_EXCLUDED(mutex_) {
    if (operation.write != nullptr) {
      StartWrite(operation.write);
    } else if (operation.finish) {
      Finish(*operation.finish);
    }
  }

  Readers& readers_;
  Loop& loop_;
  AgentConnections& connections_;
  Assignments& assignments_;
  BlobStore& blobs_;
  const PodTokens& pod_tokens_;
  AttachThreads& threads_;
  const Caller caller_;
  const std::string peer_;
  // What is sent before the agent's first message, if that has been failing to arrive.
  const std::optional<v1::AttachResponse> first_orders_;
  bool was_heard_ = false;
  // The agent's name, or a PodStreamName. Set before `connections_` knows of the stream.
  std::string agent_;
  bool is_controller_ = false;
  std::shared_ptr<AttachCall> self_;
  v1::AttachRequest incoming_;

  absl::Mutex mutex_;
  // The messages to send. While `writing_`, the first is being written.
  std::deque<v1::AttachResponse> outgoing_ ABSL_GUARDED_BY(mutex_);
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  // A message is in hand from its arrival until the next read has been started, or it is dropped.
  // The call may not finish meanwhile, since gRPC is then free to let go of it.
  int messages_in_hand_ ABSL_GUARDED_BY(mutex_) = 0;
  // A Pod has been told to forget its attempt, so the call ends once that has been written.
  bool has_last_message_ ABSL_GUARDED_BY(mutex_) = false;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
  Status status_ ABSL_GUARDED_BY(mutex_);
};

// Passes bytes on as the `data` of a stream's messages. Other fields of `message` go with the
// first.
template <typename Message>
ByteSink SinkTo(grpc::ServerWriter<Message>* writer, Message& message) {
  return [writer, &message](absl::string_view bytes) {
    message.set_data(bytes.data(), bytes.size());
    const bool sent = writer->Write(message);
    message.Clear();
    return sent ? absl::OkStatus() : CallerGone();
  };
}

class AgentCalls final
    : public v1::AgentService::WithCallbackMethod_Attach<v1::AgentService::Service> {
 public:
  AgentCalls(Readers& readers, Loop& loop, AgentConnections& connections, Assignments& assignments,
             BlobStore& blobs, LogStore& logs, Mirrors& mirrors, Notifier& notifier,
             identity::JobTokens& id_tokens, RateLimits& limits,
             const std::vector<RegistryRule>& registries, const PodTokens& pod_tokens)
      : readers_(readers),
        loop_(loop),
        connections_(connections),
        assignments_(assignments),
        blobs_(blobs),
        logs_(logs),
        mirrors_(mirrors),
        notifier_(notifier),
        id_tokens_(id_tokens),
        limits_(limits),
        registries_(registries),
        pod_tokens_(pod_tokens) {}

  using WithCallbackMethod_Attach::Attach;
  grpc::ServerBidiReactor<v1::AttachRequest, v1::AttachResponse>* Attach(
      grpc::CallbackServerContext* context) override {
    return AttachCall::Start(
        std::make_shared<AttachCall>(readers_, loop_, connections_, assignments_, blobs_,
                                     pod_tokens_, threads_, CallerOf(context), context->peer()));
  }

  Status AppendLog(Context* context, const v1::AppendLogRequest* request,
                   v1::AppendLogResponse* response) override {
    const absl::Status own = assignments_.CheckAttempt(CallerOf(context), request->attempt_id());
    if (!own.ok()) return rpc::ToGrpc(own);
    const absl::StatusOr<int64_t> size =
        logs_.Append(request->attempt_id(), request->offset(), request->data(), request->last(),
                     request->times());
    response->set_size(size.value_or(0));
    notifier_.Notify(LogTopic(request->attempt_id()));
    return rpc::ToGrpc(size.status());
  }

  Status GetLogin(Context* context, const v1::GetLoginRequest* request,
                  v1::GetLoginResponse* response) override {
    const Caller caller = CallerOf(context);
    const bool only_to_pull = assignments_.MakesPodFor(caller, request->attempt_id());
    if (!only_to_pull) {
      const absl::Status own = assignments_.CheckAttempt(caller, request->attempt_id());
      if (!own.ok()) return rpc::ToGrpc(own);
    }
    return Reply(CurrentLoginOf(*request, only_to_pull, readers_, registries_,
                                [context] { return context->IsCancelled(); }),
                 response->mutable_login());
  }

  Status FetchSource(Context* context, const v1::FetchSourceRequest* request,
                     grpc::ServerWriter<v1::FetchSourceResponse>* writer) override {
    return rpc::ToGrpc(SendPack(CallerOf(context), *request, writer));
  }

  Status IssueIdToken(Context* context, const v1::IssueIdTokenRequest* request,
                      v1::IssueIdTokenResponse* response) override {
    return Reply(IssueOwn(CallerOf(context), *request), response);
  }

 private:
  absl::StatusOr<v1::IssueIdTokenResponse> IssueOwn(const Caller& caller,
                                                    const v1::IssueIdTokenRequest& request) {
    ASSIGN_OR_RETURN(const ExecutionId execution,
                     assignments_.ExecutionOf(caller, request.attempt_id()));
    RETURN_IF_ERROR(limits_.CountIdToken(request.attempt_id()));
    return id_tokens_.Issue(caller, execution, request);
  }

  absl::Status SendPack(const Caller& caller, const v1::FetchSourceRequest& request,
                        grpc::ServerWriter<v1::FetchSourceResponse>* writer) {
    RETURN_IF_ERROR(assignments_.CheckSource(caller, request));
    ASSIGN_OR_RETURN(const git::Repository mirror, mirrors_.Open(request.mirror()));
    const std::vector<std::string> wants(request.wants().begin(), request.wants().end());
    ASSIGN_OR_RETURN(const std::vector<std::string> present, mirror.Present(wants));
    if (present.size() != wants.size()) {
      return absl::NotFoundError("the server no longer has the job's source");
    }
    ASSIGN_OR_RETURN(const std::vector<std::string> shallow, mirror.Shallow());
    v1::FetchSourceResponse message;
    message.mutable_shallow()->Assign(shallow.begin(), shallow.end());
    const v1::GitHoldings& held = request.holdings();
    return mirror.WritePack(wants,
                            {{held.commits().begin(), held.commits().end()},
                             {held.shallow().begin(), held.shallow().end()}},
                            SinkTo(writer, message));
  }

  Readers& readers_;
  Loop& loop_;
  AgentConnections& connections_;
  Assignments& assignments_;
  BlobStore& blobs_;
  LogStore& logs_;
  Mirrors& mirrors_;
  Notifier& notifier_;
  identity::JobTokens& id_tokens_;
  RateLimits& limits_;
  const std::vector<RegistryRule>& registries_;
  const PodTokens& pod_tokens_;
  AttachThreads threads_;
};

}  // namespace

void AddAgentService(Readers& readers, Loop& loop, AgentConnections& connections,
                     Assignments& assignments, BlobStore& blobs, LogStore& logs, Mirrors& mirrors,
                     Notifier& notifier, identity::JobTokens& id_tokens, RateLimits& limits,
                     const std::vector<RegistryRule>& registries, const PodTokens& pod_tokens,
                     ServiceRegistry& services) {
  services.Add<v1::AgentService>(
      std::make_unique<AgentCalls>(readers, loop, connections, assignments, blobs, logs, mirrors,
                                   notifier, id_tokens, limits, registries, pod_tokens),
      {{"Attach", kAgents},
       {"AppendLog", kAgents},
       {"FetchSource", kAgents},
       {"GetLogin", kAgents},
       {"IssueIdToken", kAgents}});
}

}  // namespace buildml::server
