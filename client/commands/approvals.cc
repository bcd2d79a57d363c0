// The `approve` and `reject` commands.

#include "absl/strings/str_cat.h"
#include "buildml/v1/runs.grpc.pb.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/remote/calls.h"
#include "common/base/digest.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

constexpr size_t kMostDecidedNamed = 20;
constexpr size_t kShortestSubject = 12;

struct DecisionFlags {
  std::string comment;
  std::string subject;
};

// An empty value is refused, or a script's unset variable would approve anything.
absl::StatusOr<std::string> ParseApprovalSubject(absl::string_view text) {
  if (text.size() >= kShortestSubject && IsHex(text, text.size())) return std::string(text);
  return absl::InvalidArgumentError(
      absl::StrCat("give at least ", kShortestSubject, " digits of the subject that `why` shows"));
}

template <typename Request, typename Response>
absl::StatusOr<Exit> SendDecision(Method<v1::RunService::Stub, Request, Response> method,
                                  Request request, const char* verb, const Options& options,
                                  const DecisionFlags& flags, Console& console) {
  if (!IsUtf8(flags.comment)) return absl::InvalidArgumentError("the comment is not UTF-8");
  request.set_run_id(options.run_id);
  request.set_job(options.job);
  request.set_comment(flags.comment);
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const Response reply, AskOnce(server, method, request));
  const std::string jobs = ListSome({reply.jobs().begin(), reply.jobs().end()}, kMostDecidedNamed);
  return Report(options, console, Json(reply),
                absl::StrCat(verb, " ", jobs, " in run ", options.run_id));
}

absl::StatusOr<Exit> ApproveCommand(const Options& options, const DecisionFlags& flags,
                                    Console& console) {
  v1::ApproveJobRequest request;
  request.set_subject(flags.subject);
  return SendDecision(&v1::RunService::Stub::ApproveJob, request, "approved", options, flags,
                      console);
}

absl::StatusOr<Exit> RejectCommand(const Options& options, const DecisionFlags& flags,
                                   Console& console) {
  return SendDecision(&v1::RunService::Stub::RejectJob, v1::RejectJobRequest(), "rejected", options,
                      flags, console);
}

}  // namespace

void AddApprovalCommands(const Command& root, Options& options) {
  const auto flags = std::make_shared<DecisionFlags>();
  const Command approve = AddForRun(root, "approve", "Let a job that waits for approval go on",
                                    Bind(ApproveCommand, options, flags), options);
  const Command reject = AddForRun(root, "reject", "Fail a job that waits for approval",
                                   Bind(RejectCommand, options, flags), options);
  for (const Command* command : {&approve, &reject}) {
    AddJobArgument(*command, options).Required();
    command->Text("-m,--comment", "TEXT", flags->comment, "One line to keep with the decision");
  }
  approve.Parsed("--subject", "HEX", flags->subject, ParseApprovalSubject,
                 "Approve only if the job is still what `why` showed with this subject");
}

}  // namespace buildml::client
