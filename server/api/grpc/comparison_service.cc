#include "server/api/grpc/comparison_service.h"

#include <algorithm>

#include "buildml/v1/comparison.grpc.pb.h"
#include "server/api/grpc/paging.h"
#include "server/api/grpc/rpc_util.h"
#include "server/runs/comparison/run_comparison.h"

namespace buildml::server {
namespace {

// A page ends at this size too, to stay under a client's limit on a message.
constexpr size_t kComparisonPageBytes = 1 << 20;

class ComparisonCalls final : public v1::ComparisonService::Service {
 public:
  ComparisonCalls(Readers& readers, const Mirrors& mirrors, BlobStore& blobs, RunCommands& runs)
      : readers_(readers), mirrors_(mirrors), blobs_(blobs), runs_(runs) {}

  grpc::Status CompareRuns(grpc::ServerContext* context, const v1::CompareRunsRequest* request,
                           v1::CompareRunsResponse* response) override {
    return Reply(Compare(*context, *request), response);
  }

  grpc::Status AcceptGrowth(grpc::ServerContext* context, const v1::AcceptGrowthRequest* request,
                            v1::AcceptGrowthResponse* response) override {
    return Reply(Accept(CallerOf(context), *request), response);
  }

 private:
  absl::StatusOr<v1::CompareRunsResponse> Compare(const grpc::ServerContext& context,
                                                  const v1::CompareRunsRequest& request) {
    const Caller caller = CallerOf(&context);
    RETURN_IF_ERROR(CheckSeesRun(readers_, caller, RunId{request.before_run_id()}));
    RETURN_IF_ERROR(CheckSeesRun(readers_, caller, RunId{request.after_run_id()}));
    ASSIGN_OR_RETURN(const Page page, Page::Of(request));
    ASSIGN_OR_RETURN(const int64_t given, page.Number(0));
    ASSIGN_OR_RETURN(const std::vector<JobPair> pairs, readers_.Get(PairJobs, request));
    Trees trees(mirrors_);
    v1::CompareRunsResponse response;
    size_t bytes = 0;
    for (int64_t next = std::max<int64_t>(given, 0); next < std::ssize(pairs); ++next) {
      if (context.IsCancelled()) return CallerGone();
      if (response.jobs_size() == page.size || bytes > kComparisonPageBytes) {
        response.set_next_page_token(Page::Token(std::to_string(next)));
        break;
      }
      ASSIGN_OR_RETURN(v1::JobComparison job, CompareJob(readers_, trees, blobs_, pairs[next]));
      bytes += job.ByteSizeLong();
      *response.add_jobs() = std::move(job);
    }
    return response;
  }

  absl::StatusOr<v1::AcceptGrowthResponse> Accept(const Caller& caller,
                                                  const v1::AcceptGrowthRequest& request) {
    const RunId run{request.run_id()};
    RETURN_IF_ERROR(CheckSeesRun(readers_, caller, run));
    ASSIGN_OR_RETURN(const std::vector<std::string> jobs, runs_.AcceptGrowth(run, request.job()));
    v1::AcceptGrowthResponse response;
    response.mutable_jobs()->Assign(jobs.begin(), jobs.end());
    return response;
  }

  Readers& readers_;
  const Mirrors& mirrors_;
  BlobStore& blobs_;
  RunCommands& runs_;
};

}  // namespace

void AddComparisonService(Readers& readers, const Mirrors& mirrors, BlobStore& blobs,
                          RunCommands& runs, ServiceRegistry& services) {
  services.Add<v1::ComparisonService>(
      std::make_unique<ComparisonCalls>(readers, mirrors, blobs, runs),
      {{"CompareRuns", kReaders}, {"AcceptGrowth", kReleasers, Audited({"run_id", "job"})}});
}

}  // namespace buildml::server
