// Looking at runs and steering them.

#include "client/report/runs.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/commands/commands.h"
#include "client/commands/connect.h"
#include "client/commands/diff.h"
#include "client/commands/follow.h"
#include "client/commands/outputs.h"
#include "client/commands/run_choice.h"
#include "client/commands/summaries.h"
#include "client/report/approvals.h"
#include "client/report/json.h"
#include "client/report/why.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

constexpr int kRunsListed = 20;

struct RetryFlags {
  bool accept_growth = false;
};

absl::StatusOr<Exit> ListCommand(const Options& options, const RunFilters& filters,
                                 Console& console) {
  ASSIGN_OR_RETURN(const v1::ListRunsRequest request, ListRequestFor(filters));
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
  if (!options.json) console.Print(SummariesText(server, view.jobs, console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> WaitCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  return Follow(server, options.run_id, Following::kQuiet, options, console);
}

absl::StatusOr<Exit> WhyCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto answer, server.ExplainJob(options.run_id, options.job));
  if (options.json) {
    const absl::StatusOr<std::string> summary = FetchSummary(server, answer.job());
    if (!summary.ok()) console.Note(absl::StrCat("no summary: ", summary.status().message()));
    console.Print(Json(answer).With("summary_text", Json(summary.value_or(""))).Document());
    return Exit::kSuccess;
  }
  console.Print(WhyText(answer, absl::Now(), console.GetCanvas()));
  console.Print(WholeSummaryText(server, answer.job(), console.GetCanvas()));
  console.Print(ExactApprovalHint(options.run_id, answer.job()));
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

absl::StatusOr<Exit> RetryCommand(const Options& options, const RetryFlags& flags,
                                  Console& console) {
  if (!options.output.empty()) RETURN_IF_ERROR(PrepareOutputFolder(options.output));
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  if (flags.accept_growth) RETURN_IF_ERROR(AcceptGrowth(server, options, console));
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
  const auto filters = std::make_shared<RunFilters>();
  const Command ls =
      root.AddOnline("ls", "List runs, newest first", Bind(ListCommand, options, filters));
  ls.Parsed("-n,--limit", "N", options.limit, ParseCount, "At most N (default 20); 0 for all");
  AddRunFilterFlags(ls, *filters, "Only");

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
  const auto retry_flags = std::make_shared<RetryFlags>();
  const Command retry = AddForRun(root, "retry", "Run failed jobs again, or a named one",
                                  Bind(RetryCommand, options, retry_flags), options);
  retry.Switch("--accept-growth", retry_flags->accept_growth,
               "First accept the wheels that failed wheel.max_growth");
  AddJobArgument(retry, options);
  AddFollowingFlags(retry, options);
}

}  // namespace buildml::client
