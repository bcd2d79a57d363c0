#include "server/runs/commands/job_staging.h"

#include "server/storage/db/staged_jobs.h"

namespace buildml::server {
namespace {

constexpr size_t kMostBytesStaged = size_t{256} << 10;

}  // namespace

JobStaging::~JobStaging() {
  // After an error, the server's next start deletes the rest.
  for (bool has_more = id_ != RunId{}; has_more;) {
    const absl::Status status = loop_.Call([&](LoopContext& ctx) -> absl::Status {
      ASSIGN_OR_RETURN(has_more, DropStagedJobs(ctx.database, id_, kMostJobsStoredAtOnce));
      return absl::OkStatus();
    });
    if (!status.ok()) return;
  }
}

absl::Status JobStaging::Stage(Run& run) {
  for (int next = 0; next < run.size();) {
    std::vector<StagedJob> slice;
    size_t bytes = 0;
    for (;
         next < run.size() && std::ssize(slice) < kMostJobsStoredAtOnce && bytes < kMostBytesStaged;
         ++next) {
      slice.push_back({next, run.job(next).job().name(), run.job(next).SerializeAsString()});
      bytes += slice.back().record.size();
    }
    if (std::ssize(slice) == run.size()) return absl::OkStatus();
    // The id is this run's only once it is committed.
    RunId id = id_;
    RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) -> absl::Status {
      if (id == RunId{}) {
        ASSIGN_OR_RETURN(id, BeginStaging(ctx.database));
      }
      return StageJobs(ctx.database, id, slice);
    }));
    id_ = id;
  }
  run.Edit().mutable_run()->set_id(Raw(id_));
  run.NoteJobsStored();
  return absl::OkStatus();
}

}  // namespace buildml::server
