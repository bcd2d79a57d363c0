#include "server/runs/steps/upstream_jobs.h"

#include "absl/strings/str_cat.h"
#include "server/storage/db/runs.h"

namespace buildml::server {

void UpstreamJobs::BeginJob() {
  if (held_ > Bytes(room_.count() / 2)) {
    jobs_.clear();
    held_ = Bytes();
  }
  held_before_job_ = held_;
}

absl::StatusOr<const v1::Job*> UpstreamJobs::Get(int index) {
  if (const auto found = jobs_.find(index); found != jobs_.end()) return &found->second;
  ASSIGN_OR_RETURN(records::JobRecord record, readers_.Get(ReadJob, JobRef{run_, index}));
  const Bytes size(static_cast<int64_t>(record.job().SpaceUsedLong()));
  if (held_ - held_before_job_ + size > room_) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the jobs that it needs, with their lists of files and their values, take more than ",
        FormatBytes(room_), " of the server's memory (a quarter of limits.run_memory)"));
  }
  held_ += size;
  return &(jobs_[index] = std::move(*record.mutable_job()));
}

}  // namespace buildml::server
