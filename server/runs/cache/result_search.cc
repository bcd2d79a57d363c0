#include "server/runs/cache/result_search.h"

#include <algorithm>

#include "common/api/reports.h"
#include "common/base/parallel.h"
#include "server/plan/jobs/registries.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/results.h"

namespace buildml::server {
namespace {

// A look-up in a bucket is a round trip, so a result with many files has them made side by side.
constexpr size_t kFilesPerLookUpThread = 16;
constexpr size_t kMostLookUpThreads = 16;

absl::StatusOr<std::vector<records::ExecutionRecord>> Candidates(
    Database& database, const records::ExecutionPlan& plan) {
  ASSIGN_OR_RETURN(const std::vector<ExecutionId> ids,
                   FindResults(database, plan.key(), plan.spec().scope()));
  std::vector<records::ExecutionRecord> found;
  for (const ExecutionId id : ids) {
    ASSIGN_OR_RETURN(found.emplace_back(), ReadExecution(database, id));
  }
  return found;
}

// Whether all of the outcome's images are still in their registries. False only if a registry
// itself says that one is gone; a refused login or an outage is an error.
absl::StatusOr<bool> HasImages(const PlanDeps& deps, PlanningCalls& calls, const v1::JobSpec& spec,
                               const v1::Outcome& outcome) {
  SideBySide images;
  for (const auto& [name, reference] : outcome.images()) {
    ASSIGN_OR_RETURN(const ImageReference image, ImageReference::Parse(reference));
    const absl::Status status =
        Registries(deps, spec.repository(), spec.scope()).Digest(calls, image).status();
    if (absl::IsNotFound(status) || registry::IsRefusedAfterLogin(status)) return false;
    RETURN_IF_ERROR(
        images.Add(Annotate(status, "cannot tell whether its cached image is still there")));
  }
  RETURN_IF_ERROR(images.status());
  return true;
}

absl::StatusOr<bool> HasFiles(const BlobStore& blobs, const v1::Outcome& outcome) {
  const std::vector<const v1::File*> files = BlobsOf(outcome);
  if (files.empty()) return true;
  const auto look_up = [&](size_t at) -> absl::Status {
    const absl::StatusOr<bool> has = blobs.Has(files[at]->sha256(), files[at]->size());
    RETURN_IF_ERROR(Annotate(has.status(), "cannot read its cached file " + files[at]->path()));
    return *has ? absl::OkStatus() : absl::NotFoundError("a file is missing");
  };
  // The first goes alone, so that the rest know whether the bucket is down.
  absl::Status status = look_up(0);
  if (status.ok()) {
    const size_t threads = std::min(1 + files.size() / kFilesPerLookUpThread, kMostLookUpThreads);
    status = InParallel(files.size() - 1, threads, [&](size_t at) { return look_up(at + 1); });
  }
  if (absl::IsNotFound(status)) return false;
  RETURN_IF_ERROR(status);
  return true;
}

}  // namespace

absl::StatusOr<ResultSearch> SearchResults(const PlanDeps& deps, PlanningCalls& calls,
                                           const BlobStore& blobs, const LogStore& logs,
                                           const records::ExecutionPlan& plan) {
  ResultSearch search;
  ASSIGN_OR_RETURN(std::vector<records::ExecutionRecord> candidates,
                   deps.readers.Get(Candidates, plan));
  for (records::ExecutionRecord& record : candidates) {
    const v1::Outcome& outcome = record.outcome();
    ASSIGN_OR_RETURN(const bool has_images, HasImages(deps, calls, plan.spec(), outcome));
    ASSIGN_OR_RETURN(const bool has_files, HasFiles(blobs, outcome));
    const bool is_whole =
        has_images && has_files && logs.Size(record.final_attempt_id()) >= outcome.log_bytes();
    if (!is_whole) {
      search.damaged.push_back(ExecutionId{record.id()});
    } else if (!search.whole) {
      search.whole = std::move(record);
    }
  }
  return search;
}

}  // namespace buildml::server
