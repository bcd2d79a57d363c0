// Looking at runs and steering them.

#include "client/report/runs.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/commands/follow.h"
#include "client/commands/outputs.h"
#include "client/report/approvals.h"
#include "client/report/json.h"
#include "client/report/why.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

constexpr int kRunsListed = 20;

absl::StatusOr<v1::RunState> ParseRunState(const std::string& word) {
  v1::RunState state = v1::RUN_STATE_UNSPECIFIED;
  if (word.empty() || v1::RunState_Parse("RUN_STATE_" + absl::AsciiStrToUpper(word), &state)) {
    return state;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", word,
                   "\" is not a state of a run; use waiting, running, succeeded, failed or "
                   "cancelled"));
}

absl::StatusOr<Exit> ListCommand(const Options& options, Console& console) {
  v1::ListRunsRequest request;
  request.set_repository(options.repository);
  ASSIGN_OR_RETURN(const v1::RunState state, ParseRunState(options.state));
  request.set_state(state);
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto runs, server.ListRuns(request, options.limit.value_or(kRunsListed)));
  console.Print(options.json ? Json::Array(runs).Document()
                             : RunsText(runs, absl::Now(), console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> ShowCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  RunView view;
  // The run is read before its jobs, so a run that has ended is never shown with jobs that have
  // not.
  ASSIGN_OR_RETURN(view.run, server.GetRun(options.run_id));
  ASSIGN_OR_RETURN(view.jobs, server.ListJobs(options.run_id));
  console.Print(options.json ? RunDocument(view).Document()
                             : ShowText(view, absl::Now(), console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> WaitCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  return Follow(server, options.run_id, Following::kQuiet, options, console);
}

absl::StatusOr<Exit> WhyCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto answer, server.ExplainJob(options.run_id, options.job));
  console.Print(options.json ? Json(answer).Document()
                             : WhyText(answer, absl::Now(), console.GetCanvas()) +
                                   ExactApprovalHint(options.run_id, answer.job()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> CancelCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const v1::Run run, server.CancelRun(options.run_id, options.job));
  if (options.json) {
    console.Print(Json(run).Document());
  } else if (HasEnded(run.state())) {
    console.Print(RunSummary(run, absl::Now(), console.GetCanvas()));
  } else {
    const std::string part = options.job.empty() ? "" : Printable(options.job) + " in ";
    console.Print(absl::StrCat("cancelling ", part, "run ", run.id(), "\n"));
    if (options.job.empty() && !run.reason().empty()) console.Note(Printable(run.reason()));
  }
  return Exit::kSuccess;
}

absl::StatusOr<Exit> RetryCommand(const Options& options, Console& console) {
  if (!options.output.empty()) RETURN_IF_ERROR(PrepareOutputFolder(options.output));
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  ASSIGN_OR_RETURN(const v1::Run run, server.RetryRun(options.run_id, options.job));
  return FollowOrDetach(server, run, options, console);
}

}  // namespace

absl::StatusOr<Exit> WatchCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  const Following how = options.json ? Following::kJsonLines : Following::kProgress;
  return Follow(server, options.run_id, how, options, console);
}

void AddRunCommands(const Command& root, Options& options) {
  const auto add = [&](const std::string& name, CommandFunction* function,
                       const std::string& help) {
    return AddForRun(root, name, help, Bind(function, options), options);
  };
  const Command ls = root.AddOnline("ls", "List runs, newest first", Bind(ListCommand, options));
  ls.Parsed("-n,--limit", "N", options.limit, ParseCount, "At most N (default 20); 0 for all");
  ls.Text("--repo", "NAME", options.repository, "Only this repository's");
  ls.Text("--state", "STATE", options.state, "waiting, running, succeeded, failed or cancelled");

  add("show", ShowCommand, "Print a run and its jobs");
  AddPatienceFlag(add("watch", WatchCommand, "Follow a run"), options);
  const Command wait = add("wait", WaitCommand, "Wait for a run to end");
  wait.Parsed("--timeout", "DURATION", options.timeout, ParseDuration,
              "Exit with 1 after this long, such as 30m");
  AddPatienceFlag(wait, options);

  const Command logs = add("logs", LogsCommand, "Print a job's log, or every job's");
  AddJobArgument(logs, options);
  logs.Switch("-f,--follow", options.follow, "Go on until the job ends");
  logs.Parsed("--attempt", "N", options.attempt, ParsePositive, "An attempt before the latest");
  logs.Text("--helper", "AGENT", options.helper, "The log of its helper on this agent");
  logs.Text("--step", "STEP", options.step, "Only this step: its number, or a part of its name");
  logs.Switch("--timestamps", options.timestamps, "Start each line with its time, in UTC");
  logs.Parsed("-n,--tail", "LINES", options.tail, ParseCount, "Start this far before the end");
  AddPatienceFlag(logs, options);

  const Command get = add("get", GetCommand, "Fetch the files that jobs made");
  get.Parsed("--attempt", "N", options.attempt, ParsePositive, "An attempt before the latest");
  AddJobArgument(get, options);
  get.Text("-o,--output", "DIR", options.output, "Where to put them").Required();
  AddPatienceFlag(get, options);

  AddJobArgument(add("why", WhyCommand, "Say why a job waits, was built again or failed"), options)
      .Required();
  AddJobArgument(add("cancel", CancelCommand, "Cancel a run, or one job of it"), options);
  const Command retry = add("retry", RetryCommand, "Run failed jobs again, or a named one");
  AddJobArgument(retry, options);
  AddFollowingFlags(retry, options);
}

}  // namespace buildml::client
