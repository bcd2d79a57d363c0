#include "client/commands/diff.h"

#include "absl/time/clock.h"
#include "buildml/v1/comparison.grpc.pb.h"
#include "client/commands/connect.h"
#include "client/commands/run_choice.h"
#include "client/remote/calls.h"
#include "client/report/comparison.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

using ComparisonStub = v1::ComparisonService::Stub;

constexpr int kDifferencesListed = 10;

struct DiffFlags {
  RunName before;
  RunName after;
  RunFilters filters;
};

absl::StatusOr<Exit> DiffCommand(const Options& options, const DiffFlags& flags, Console& console) {
  ASSIGN_OR_RETURN(const std::vector<int64_t> ids,
                   FindRunIds({flags.before, flags.after}, flags.filters, options, console));
  ASSIGN_OR_RETURN(const Server server, Connect(options));
  RunComparison comparison;
  ASSIGN_OR_RETURN(comparison.before, server.GetRun(ids[0]));
  ASSIGN_OR_RETURN(comparison.after, server.GetRun(ids[1]));
  v1::CompareRunsRequest request;
  request.set_before_run_id(ids[0]);
  request.set_after_run_id(ids[1]);
  request.set_job(options.job);
  ASSIGN_OR_RETURN(comparison.jobs, AskPages(server, &ComparisonStub::CompareRuns, request,
                                             &v1::CompareRunsResponse::mutable_jobs));
  if (options.json) {
    console.Print(Json()
                      .With("before", Json(comparison.before))
                      .With("after", Json(comparison.after))
                      .With("jobs", Json::Array(comparison.jobs))
                      .Document());
  } else {
    console.Print(ComparisonText(comparison, options.limit.value_or(kDifferencesListed),
                                 absl::Now(), console.GetCanvas()));
  }
  return Exit::kSuccess;
}

}  // namespace

absl::Status AcceptGrowth(const Server& server, const Options& options, Console& console) {
  v1::AcceptGrowthRequest request;
  request.set_run_id(options.run_id);
  request.set_job(options.job);
  ASSIGN_OR_RETURN(const auto reply, Ask(server, &ComparisonStub::AcceptGrowth, request));
  console.Note("accepted the growth of " + ListSome({reply.jobs().begin(), reply.jobs().end()}, 5));
  return absl::OkStatus();
}

void AddDiffCommand(const Command& root, Options& options) {
  const auto flags = std::make_shared<DiffFlags>();
  const Command diff = root.AddOnline("diff", "Compare two runs' inputs, times, wheels and files",
                                      Bind(DiffCommand, options, flags));
  diff.Parsed("BEFORE", "", flags->before, ParseRunName,
              "The earlier run: its id, latest, or latest~N")
      .Required();
  diff.Parsed("AFTER", "", flags->after, ParseRunName, "The later run").Required();
  AddJobArgument(diff, options);
  diff.Parsed("-n,--limit", "N", options.limit, ParseCount,
              "At most N lines in each list (default 10); 0 for all");
  AddRunFilterFlags(diff, flags->filters, "With latest: only");
}

}  // namespace buildml::client
