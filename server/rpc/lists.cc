#include "server/rpc/lists.h"

#include <limits>
#include <numeric>

#include "common/pipeline/selector.h"
#include "server/rpc/paging.h"
#include "server/store/repos.h"
#include "server/store/results.h"
#include "server/store/runs.h"

namespace buildml::server {
namespace {

constexpr int64_t kPastEveryId = std::numeric_limits<int64_t>::max();
// A page of jobs with many outputs is cut short, to stay under a client's limit on a message.
constexpr size_t kMostPageBytes = size_t{2} << 20;

absl::StatusOr<v1::ListJobsResponse> ReadJobPage(Database& database,
                                                 const v1::ListJobsRequest& request) {
  const RunId run{request.run_id()};
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  ASSIGN_OR_RETURN(const int64_t after, page.Number(-1));
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ReadJobNames(database, run));
  std::vector<int> indices(names.size());
  std::iota(indices.begin(), indices.end(), 0);
  if (!request.job().empty()) {
    ASSIGN_OR_RETURN(indices, pipeline::SelectJobs(names, request.job()));
  }
  v1::ListJobsResponse response;
  size_t bytes = 0;
  for (const int index : indices) {
    if (index <= after) continue;
    if (response.jobs_size() == page.size || bytes > kMostPageBytes) {
      response.set_next_page_token(Page::Token(std::to_string(response.jobs().rbegin()->index())));
      break;
    }
    ASSIGN_OR_RETURN(records::JobRecord record, ReadJob(database, {run, index}));
    bytes += record.job().ByteSizeLong();
    response.add_jobs()->Swap(record.mutable_job());
  }
  return response;
}

}  // namespace

absl::StatusOr<v1::ListRunsResponse> ServeListRuns(Core& core, const v1::ListRunsRequest& request) {
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  ASSIGN_OR_RETURN(const int64_t before, page.Number(kPastEveryId));
  ASSIGN_OR_RETURN(std::vector<v1::Run> runs,
                   core.readers.Get(ListRuns, request, RunId{before}, page.size + 1));
  v1::ListRunsResponse response;
  response.set_next_page_token(
      page.Cut(runs, [](const v1::Run& run) { return std::to_string(run.id()); }));
  response.mutable_runs()->Assign(runs.begin(), runs.end());
  return response;
}

absl::StatusOr<v1::ListJobsResponse> ServeListJobs(Core& core, const v1::ListJobsRequest& request) {
  return core.readers.Get(ReadJobPage, request);
}

absl::StatusOr<v1::ListAgentsResponse> ServeListAgents(Core& core,
                                                       const v1::ListAgentsRequest& request) {
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  std::vector<v1::Agent> agents;
  RETURN_IF_ERROR(core.loop.Call([&](Turn& turn) {
    const std::map<std::string, Agent>& all = turn.scheduler.fleet().agents();
    for (auto next = all.upper_bound(page.after);
         next != all.end() && std::ssize(agents) <= page.size; ++next) {
      agents.push_back(next->second.Describe());
    }
    return absl::OkStatus();
  }));
  v1::ListAgentsResponse response;
  response.set_next_page_token(page.Cut(agents, [](const v1::Agent& last) { return last.name(); }));
  response.mutable_agents()->Assign(agents.begin(), agents.end());
  return response;
}

absl::StatusOr<v1::ListReposResponse> ServeListRepos(Core& core,
                                                     const v1::ListReposRequest& request) {
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  ASSIGN_OR_RETURN(std::vector<v1::Repo> repos,
                   core.readers.Get(ListRepos, page.after, page.size + 1));
  v1::ListReposResponse response;
  response.set_next_page_token(page.Cut(repos, [](const v1::Repo& last) { return last.name(); }));
  response.mutable_repos()->Assign(repos.begin(), repos.end());
  return response;
}

absl::StatusOr<v1::ListResultsResponse> ServeListResults(Core& core,
                                                         const v1::ListResultsRequest& request) {
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  ASSIGN_OR_RETURN(const int64_t before, page.Number(kPastEveryId));
  ASSIGN_OR_RETURN(
      std::vector<StoredResult> results,
      core.readers.Get(ListResults, request.filter(), ExecutionId{before}, page.size + 1));
  v1::ListResultsResponse response;
  response.set_next_page_token(
      page.Cut(results, [](const StoredResult& last) { return std::to_string(Raw(last.id)); }));
  for (StoredResult& stored : results) response.add_results()->Swap(&stored.result);
  return response;
}

absl::StatusOr<v1::ListSecretsResponse> ServeListSecrets(Core& core,
                                                         const v1::ListSecretsRequest& request) {
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  ASSIGN_OR_RETURN(std::vector<v1::Secret> secrets,
                   core.readers.Get(ListSecrets, page.after, page.size + 1));
  v1::ListSecretsResponse response;
  response.set_next_page_token(page.Cut(secrets, PositionOf));
  response.mutable_secrets()->Assign(secrets.begin(), secrets.end());
  return response;
}

}  // namespace buildml::server
