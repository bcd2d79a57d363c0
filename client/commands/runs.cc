// Looking at runs and steering them.

#include "client/report/runs.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/commands/commands.h"
#include "client/commands/follow.h"
#include "client/commands/login.h"
#include "client/commands/outputs.h"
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

}  // namespace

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
  // In this order, a run that has ended is never shown with jobs that have not.
  ASSIGN_OR_RETURN(view.run, server.GetRun(options.run_id));
  ASSIGN_OR_RETURN(view.jobs, server.ListJobs(options.run_id));
  console.Print(options.json ? RunDocument(view).Document()
                             : ShowText(view, absl::Now(), console.GetCanvas()));
  return Exit::kSuccess;
}

absl::StatusOr<Exit> WatchCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  const Following how = options.json ? Following::kJsonLines : Following::kProgress;
  return Follow(server, options.run_id, how, options, console);
}

absl::StatusOr<Exit> WaitCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  return Follow(server, options.run_id, Following::kQuiet, options, console);
}

absl::StatusOr<Exit> WhyCommand(const Options& options, Console& console) {
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  ASSIGN_OR_RETURN(const auto answer, server.ExplainJob(options.run_id, options.job));
  console.Print(options.json ? Json(answer).Document()
                             : WhyText(answer, absl::Now(), console.GetCanvas()));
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
  }
  return Exit::kSuccess;
}

absl::StatusOr<Exit> RetryCommand(const Options& options, Console& console) {
  if (!options.output.empty()) RETURN_IF_ERROR(PrepareOutputFolder(options.output));
  ASSIGN_OR_RETURN(const Server server, ConnectPatiently(options, console));
  ASSIGN_OR_RETURN(const v1::Run run, server.RetryRun(options.run_id, options.job));
  return FollowOrDetach(server, run, options, console);
}

}  // namespace buildml::client
