#include "server/api/grpc/lists.h"

#include <algorithm>
#include <limits>

#include "common/pipeline/selector.h"
#include "server/access/auth/visibility.h"
#include "server/api/grpc/paging.h"
#include "server/storage/db/results.h"
#include "server/storage/db/runs.h"
#include "server/storage/db/secrets.h"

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
  ASSIGN_OR_RETURN(std::vector<int> indices, ReadJobOrder(database, run));
  if (after >= 0) {
    const auto last = std::ranges::find(indices, after);
    indices.erase(indices.begin(), last == indices.end() ? last : last + 1);
  }
  if (!request.job().empty()) {
    ASSIGN_OR_RETURN(const std::vector<int> matches, pipeline::SelectJobs(names, request.job()));
    std::erase_if(indices, [&](int index) { return !std::ranges::binary_search(matches, index); });
  }
  v1::ListJobsResponse response;
  size_t bytes = 0;
  for (const int index : indices) {
    if (names[index].empty()) continue;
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

// Calls `list` with `filter` if the caller may see all that it matches, and otherwise once for each
// of the caller's repositories. The items come newest first.
template <typename Item, typename Filter, typename List, typename IdOf>
absl::StatusOr<std::vector<Item>> ListVisible(const Caller& caller, Filter filter, const List& list,
                                              const IdOf& id_of) {
  if (caller.SeesEverything() || !filter.repository().empty()) {
    RETURN_IF_ERROR(caller.CheckSees(filter.repository()));
    return list(filter);
  }
  std::vector<Item> items;
  for (const std::string& repository : caller.repositories) {
    filter.set_repository(repository);
    ASSIGN_OR_RETURN(const std::vector<Item> more, list(filter));
    items.insert(items.end(), more.begin(), more.end());
  }
  std::sort(items.begin(), items.end(),
            [&](const Item& a, const Item& b) { return id_of(a) > id_of(b); });
  return items;
}

}  // namespace

absl::StatusOr<v1::ListRunsResponse> ServeListRuns(Readers& readers, const Caller& caller,
                                                   const v1::ListRunsRequest& request) {
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  ASSIGN_OR_RETURN(const int64_t before, page.Number(kPastEveryId));
  const auto list = [&](const v1::ListRunsRequest& filter) {
    return readers.Get(ListRuns, filter, RunId{before}, page.size + 1);
  };
  ASSIGN_OR_RETURN(
      std::vector<v1::Run> runs,
      ListVisible<v1::Run>(caller, request, list, [](const v1::Run& run) { return run.id(); }));
  v1::ListRunsResponse response;
  response.set_next_page_token(
      page.Cut(runs, [](const v1::Run& run) { return std::to_string(run.id()); }));
  response.mutable_runs()->Assign(runs.begin(), runs.end());
  return response;
}

absl::StatusOr<v1::ListJobsResponse> ServeListJobs(Readers& readers,
                                                   const v1::ListJobsRequest& request) {
  return readers.Get(ReadJobPage, request);
}

absl::StatusOr<v1::ListAgentsResponse> ServeListAgents(Loop& loop, const Caller& caller,
                                                       const v1::ListAgentsRequest& request) {
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  std::vector<v1::Agent> agents;
  RETURN_IF_ERROR(loop.Call([&](LoopContext& ctx) {
    agents = ctx.scheduler.ListAgents(page.after, page.size + 1);
    return absl::OkStatus();
  }));
  for (v1::Agent& agent : agents) HideOthersJobs(caller, agent);
  v1::ListAgentsResponse response;
  response.set_next_page_token(page.Cut(agents, [](const v1::Agent& last) { return last.name(); }));
  response.mutable_agents()->Assign(agents.begin(), agents.end());
  return response;
}

absl::StatusOr<v1::ListResultsResponse> ServeListResults(Readers& readers, const Caller& caller,
                                                         const v1::ListResultsRequest& request) {
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  ASSIGN_OR_RETURN(const int64_t before, page.Number(kPastEveryId));
  const auto list = [&](const v1::ResultFilter& filter) {
    return readers.Get(ListResults, filter, ExecutionId{before}, page.size + 1);
  };
  ASSIGN_OR_RETURN(std::vector<StoredResult> results,
                   ListVisible<StoredResult>(caller, request.filter(), list,
                                             [](const StoredResult& stored) { return stored.id; }));
  v1::ListResultsResponse response;
  response.set_next_page_token(
      page.Cut(results, [](const StoredResult& last) { return std::to_string(Raw(last.id)); }));
  for (StoredResult& stored : results) response.add_results()->Swap(&stored.result);
  return response;
}

absl::StatusOr<v1::ListSecretsResponse> ServeListSecrets(Readers& readers,
                                                         const v1::ListSecretsRequest& request) {
  ASSIGN_OR_RETURN(const Page page, Page::Of(request));
  ASSIGN_OR_RETURN(std::vector<v1::Secret> secrets,
                   readers.Get(ListSecrets, page.after, page.size + 1));
  v1::ListSecretsResponse response;
  response.set_next_page_token(page.Cut(secrets, PositionOf));
  response.mutable_secrets()->Assign(secrets.begin(), secrets.end());
  return response;
}

}  // namespace buildml::server
