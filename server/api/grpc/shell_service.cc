#include "server/api/grpc/shell_service.h"

#include <algorithm>
#include <chrono>
#include <future>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "buildml/v1/shell.grpc.pb.h"
#include "common/base/clock.h"
#include "server/api/grpc/rpc_util.h"
#include "server/runs/shell/entry.h"
#include "server/runs/shell/rendezvous.h"

namespace buildml::server {
namespace {

using ShellUserStream = grpc::ServerReaderWriter<v1::OpenShellResponse, v1::OpenShellRequest>;

constexpr absl::Duration kShellAnswerTimeout = absl::Seconds(20);
constexpr std::chrono::milliseconds kShellPollInterval(100);

// Passes one shell's bytes both ways. It buffers none, so a slow side slows only the other.
class ShellRelay {
 public:
  ShellRelay(grpc::ServerContext& context, ShellUserStream& user, const ShellStream& agent)
      : context_(context), user_(user), agent_(agent) {}

  absl::Status Run(const v1::OpenShellRequest& first) {
    std::future<void> input = std::async(std::launch::async, [&] { PassInput(first); });
    std::future<absl::Status> output =
        std::async(std::launch::async, [this] { return PassOutput(); });
    while (output.wait_for(kShellPollInterval) != std::future_status::ready) {
      if (context_.IsCancelled()) break;
    }
    agent_.cancel();
    absl::Status status = output.get();
    if (!status.ok()) {
      // This last message tells the client to stop sending. It sees the call's status only after
      // that.
      v1::OpenShellResponse last;
      last.mutable_end()->set_reason(std::string(status.message()));
      user_.Write(last);
    }
    // Waits for the client to close its side. Cancelling would drop output that it has yet to read.
    input.wait();
    return status;
  }

 private:
  void PassInput(const v1::OpenShellRequest& first) {
    v1::ServeShellResponse message;
    *message.mutable_from_user() = first;
    do {
      if (!agent_.write(message)) return;
    } while (user_.Read(message.mutable_from_user()));
    // Sends no end of input after a cancellation, so that input that was cut short does not look
    // whole.
    if (context_.IsCancelled()) return;
    message.Clear();
    message.set_input_ended(true);
    agent_.write(message);
  }

  absl::Status PassOutput() {
    for (v1::ServeShellRequest message; agent_.read(message);) {
      if (!message.refusal().empty()) return absl::FailedPreconditionError(message.refusal());
      message.mutable_to_user()->clear_entry();
      if (!user_.Write(message.to_user())) return CallerGone();
      if (message.to_user().has_end()) return absl::OkStatus();
    }
    return absl::UnavailableError("the job's agent has gone, and the job goes on");
  }

  grpc::ServerContext& context_;
  ShellUserStream& user_;
  const ShellStream& agent_;
};

class ShellCalls final : public v1::ShellService::Service {
 public:
  ShellCalls(Readers& readers, Loop& loop, AgentConnections& connections, Assignments& assignments,
             compile::EnteredAttempts& entered)
      : readers_(readers),
        loop_(loop),
        connections_(connections),
        assignments_(assignments),
        entered_(entered) {}

  grpc::Status OpenShell(grpc::ServerContext* context, ShellUserStream* stream) override {
    return rpc::ToGrpc(Open(*context, *stream));
  }

  grpc::Status ResumeJob(grpc::ServerContext* context, const v1::ResumeJobRequest* request,
                         v1::ResumeJobResponse* response) override {
    return Reply(Resume(CallerOf(context), *request), response);
  }

  grpc::Status ServeShell(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::ServeShellResponse, v1::ServeShellRequest>* stream) override {
    v1::ServeShellRequest first;
    stream->Read(&first);
    const ShellStream line = {
        .read = [stream](v1::ServeShellRequest& message) { return stream->Read(&message); },
        .write = [stream](const v1::ServeShellResponse& message) { return stream->Write(message); },
        .cancel = [context] { context->TryCancel(); }};
    return rpc::ToGrpc(rendezvous_.Arrive(first.shell_id(), line, [&](const std::string& attempt) {
      return assignments_.CheckAttempt(CallerOf(context), attempt);
    }));
  }

 private:
  absl::StatusOr<LiveJob> Find(const Caller& caller, int64_t run, const std::string& selector) {
    RETURN_IF_ERROR(CheckSeesRun(readers_, caller, RunId{run}));
    return FindLiveJob(readers_, loop_, RunId{run}, selector);
  }

  absl::Status Open(grpc::ServerContext& context, ShellUserStream& user) {
    v1::OpenShellRequest first;
    if (!user.Read(&first) || !first.has_start()) {
      return absl::InvalidArgumentError("the stream's first message needs `start`");
    }
    const v1::ShellStart& start = first.start();
    const auto has_nul = [](const std::string& word) { return absl::StrContains(word, '\0'); };
    if (std::ranges::any_of(start.command(), has_nul)) {
      return absl::InvalidArgumentError("a command cannot hold a NUL character");
    }
    const Caller caller = CallerOf(&context);
    ASSIGN_OR_RETURN(const LiveJob job, Find(caller, start.run_id(), start.job()));
    v1::OpenShellResponse greeting;
    ASSIGN_OR_RETURN(*greeting.mutable_entry(), AdmitToJob(caller, job, start.force()));
    if (job.uses_compiler_cache) {
      RETURN_IF_ERROR(entered_.Add(job.execution_id, job.attempt.id()));
      loop_.barrier().NoteChange();
    }

    const auto order = [&](const std::string& shell_id) {
      v1::AttachResponse message;
      message.add_shells()->set_shell_id(shell_id);
      message.mutable_shells(0)->set_attempt_id(job.attempt.id());
      return connections_.SendToAgentOf(job.attempt.id(), message);
    };
    const auto keep_waiting = [&, deadline = SteadyNow() + kShellAnswerTimeout] {
      if (context.IsCancelled()) return CallerGone();
      if (SteadyNow() < deadline) return absl::OkStatus();
      return absl::UnavailableError(absl::StrCat(
          "agent ", job.attempt.agent(), " did not answer; it may be too old to open a shell"));
    };
    const auto talk = [&](const ShellStream& agent) {
      user.Write(greeting);
      return ShellRelay(context, user, agent).Run(first);
    };
    return rendezvous_.Await({job.attempt.id(), order, keep_waiting, talk});
  }

  absl::StatusOr<v1::ResumeJobResponse> Resume(const Caller& caller,
                                               const v1::ResumeJobRequest& request) {
    ASSIGN_OR_RETURN(const LiveJob job, Find(caller, request.run_id(), request.job()));
    if (!job.attempt.has_hold_end_time()) {
      return absl::FailedPreconditionError(job.name + " is not held");
    }
    v1::AttachResponse order;
    order.add_end_hold(job.attempt.id());
    RETURN_IF_ERROR(connections_.SendToAgentOf(job.attempt.id(), order));
    v1::ResumeJobResponse response;
    response.set_job(job.name);
    return response;
  }

  Readers& readers_;
  Loop& loop_;
  AgentConnections& connections_;
  Assignments& assignments_;
  compile::EnteredAttempts& entered_;
  Rendezvous rendezvous_;
};

}  // namespace

void AddShellService(Readers& readers, Loop& loop, AgentConnections& connections,
                     Assignments& assignments, compile::EnteredAttempts& entered,
                     ServiceRegistry& services) {
  // A command is left out of the audit log, as what is typed is: either may hold a secret.
  services.Add<v1::ShellService>(
      std::make_unique<ShellCalls>(readers, loop, connections, assignments, entered),
      {{"OpenShell", kSubmitters, Audited({"start.run_id", "start.job", "start.force"})},
       {"ResumeJob", kSubmitters, Audited({"run_id", "job"})},
       {"ServeShell", kAgents}});
}

}  // namespace buildml::server
