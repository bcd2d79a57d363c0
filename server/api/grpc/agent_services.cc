#include "server/api/grpc/agent_services.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <deque>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "buildml/v1/agent.grpc.pb.h"
#include "common/api/terms.h"
#include "common/base/log.h"
#include "common/base/paths.h"
#include "server/agents/assignments.h"
#include "server/api/grpc/rpc_util.h"

namespace buildml::server {
namespace {

using Context = grpc::ServerContext;
using grpc::Status;
// gRPC encodes and sends a message on the thread that starts its write, which should not be the
// loop's.
using Writer = boost::asio::thread_pool;

// A result counts only with its files on this disk, so one that lacks a file becomes a host fault.
void CheckOutputs(BlobStore& blobs, v1::Outcome& outcome) {
  for (const v1::File& file : outcome.outputs()) {
    if (IsContainedPath(file.path()) && blobs.ClaimStored(file.sha256(), file.size())) {
      continue;
    }
    outcome = Failure(v1::FAILURE_KIND_HOST_FAULT,
                      absl::StrCat("the output ", file.path(), " did not reach the server"));
    return;
  }
}

// One Attach call. It takes no thread while it waits, and owns itself until gRPC is done with it.
class AttachCall final : public grpc::ServerBidiReactor<v1::AttachRequest, v1::AttachResponse>,
                         public AgentStream {
 public:
  static AttachCall* Start(Core& core, Assignments& assignments, Writer& writer, Caller caller) {
    const auto call = std::make_shared<AttachCall>(core, assignments, writer, std::move(caller));
    call->self_ = call;
    call->StartRead(&call->incoming_);
    return call.get();
  }
  AttachCall(Core& core, Assignments& assignments, Writer& writer, Caller caller)
      : core_(core), assignments_(assignments), writer_(writer), caller_(std::move(caller)) {}

  void Send(v1::AttachResponse message) override {
    std::unique_lock lock(mutex_);
    if (closing_) return;
    assignments_.OnOrders(caller_.token, message);
    const v1::AttachResponse* const added = &outgoing_.emplace_back(std::move(message));
    if (std::exchange(writing_, true)) return;
    lock.unlock();
    // The call cannot finish while `writing_`.
    boost::asio::post(writer_, [this, added] { StartWrite(added); });
  }

  void Close(const absl::Status& status) override {
    std::unique_lock lock(mutex_);
    if (std::exchange(closing_, true)) return;
    status_ = rpc::ToGrpc(status);
    Proceed(lock);
  }

 private:
  // The token says which agent this is and which pool it is in, whatever the message does.
  absl::Status Admit(v1::AttachRequest& message) {
    if (message.has_host()) message.mutable_host()->set_pool(caller_.pool);
    if (!agent_.empty()) {
      message.clear_hello();
      return absl::OkStatus();
    }
    if (message.hello().name().empty()) {
      return absl::InvalidArgumentError("the stream's first message needs a hello with a name");
    }
    RETURN_IF_ERROR(assignments_.OnHello(caller_, message));
    agent_ = message.hello().name();
    return absl::OkStatus();
  }

  void OnReadDone(bool ok) override {
    if (!ok) return Close(absl::OkStatus());
    if (const absl::Status status = Admit(incoming_); !status.ok()) {
      LogWarning("refused an agent: ", status.message());
      return Close(status);
    }
    for (v1::AttemptReport& report : *incoming_.mutable_attempts()) {
      if (report.phase() == v1::ATTEMPT_PHASE_ENDED && !report.has_outcome()) {
        // An empty outcome would read as a success.
        *report.mutable_outcome() =
            Failure(v1::FAILURE_KIND_HOST_FAULT, "the agent gave no outcome");
      }
      if (report.has_outcome()) CheckOutputs(core_.blobs, *report.mutable_outcome());
    }
    assignments_.DisownOthers(caller_.token, incoming_);
    {
      const std::scoped_lock lock(mutex_);
      if (closing_) return;
      ++reads_to_start_;
    }
    core_.hub.OnMessage(self_, std::exchange(incoming_, {}));
    // The next message waits for this one, so an agent cannot send faster than the loop listens.
    core_.loop.PostToScheduler([](auto&) { return absl::OkStatus(); },
                               [self = self_](const absl::Status&) { self->ReadNext(); });
  }

  void ReadNext() {
    StartRead(&incoming_);
    std::unique_lock lock(mutex_);
    --reads_to_start_;
    Proceed(lock);
  }

  void OnWriteDone(bool ok) override {
    std::unique_lock lock(mutex_);
    outgoing_.pop_front();
    writing_ = false;
    closing_ = closing_ || !ok;
    Proceed(lock);
  }

  void OnDone() override {
    const std::shared_ptr<AttachCall> last = std::move(self_);
    if (!agent_.empty()) assignments_.OnClosed(caller_.token);
    core_.hub.OnClosed(last);
  }

  // Starts the next write, or finishes, if it can. gRPC can run a reaction inside these calls, so
  // they are made without the lock.
  void Proceed(std::unique_lock<std::mutex>& lock) {
    if (writing_) return;
    if (closing_) {
      if (reads_to_start_ > 0 || std::exchange(finished_, true)) return;
      lock.unlock();
      Finish(status_);
    } else if (!outgoing_.empty()) {
      writing_ = true;
      const v1::AttachResponse* const next = &outgoing_.front();
      lock.unlock();
      StartWrite(next);
    }
  }

  Core& core_;
  Assignments& assignments_;
  Writer& writer_;
  const Caller caller_;
  // Set before the hub knows of the stream.
  std::string agent_;
  std::shared_ptr<AttachCall> self_;
  v1::AttachRequest incoming_;
  std::mutex mutex_;
  // While `writing_`, the first is being written.
  std::deque<v1::AttachResponse> outgoing_;
  bool writing_ = false;
  // The call may not finish before these are started, since gRPC is then free to let go of it.
  int reads_to_start_ = 0;
  bool closing_ = false;
  bool finished_ = false;
  Status status_;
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
  AgentCalls(Core& core, Assignments& assignments) : core_(core), assignments_(assignments) {}

  using WithCallbackMethod_Attach::Attach;
  grpc::ServerBidiReactor<v1::AttachRequest, v1::AttachResponse>* Attach(
      grpc::CallbackServerContext* context) override {
    return AttachCall::Start(core_, assignments_, writer_, CallerOf(context));
  }

  Status AppendLog(Context* context, const v1::AppendLogRequest* request,
                   v1::AppendLogResponse* response) override {
    const absl::Status own = assignments_.CheckAttempt(CallerOf(context), request->attempt_id());
    if (!own.ok()) return rpc::ToGrpc(own);
    const absl::StatusOr<int64_t> size = core_.logs.Append(request->attempt_id(), request->offset(),
                                                           request->data(), request->last());
    response->set_size(size.value_or(0));
    core_.notifier.Notify(LogTopic(request->attempt_id()));
    return rpc::ToGrpc(size.status());
  }

  Status FetchSource(Context* context, const v1::FetchSourceRequest* request,
                     grpc::ServerWriter<v1::FetchSourceResponse>* writer) override {
    return rpc::ToGrpc(SendPack(CallerOf(context), *request, writer));
  }

 private:
  absl::Status SendPack(const Caller& caller, const v1::FetchSourceRequest& request,
                        grpc::ServerWriter<v1::FetchSourceResponse>* writer) {
    RETURN_IF_ERROR(assignments_.CheckSource(caller, request));
    ASSIGN_OR_RETURN(const git::Repository mirror, core_.mirrors.Open(request.mirror()));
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

  Core& core_;
  Assignments& assignments_;
  Writer writer_{1};
};

}  // namespace

void AddAgentServices(Core& core, Access& access, ServiceRegistry& services) {
  services.Add<v1::AgentService>(
      std::make_unique<AgentCalls>(core, core.assignments),
      {{"Attach", kAgents}, {"AppendLog", kAgents}, {"FetchSource", kAgents}});
}

}  // namespace buildml::server
