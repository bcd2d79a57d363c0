// How the jobs of two runs differ.

#ifndef SERVER_RUNS_COMPARISON_RUN_COMPARISON_H_
#define SERVER_RUNS_COMPARISON_RUN_COMPARISON_H_

#include <optional>
#include <string>
#include <vector>

#include "buildml/v1/comparison.pb.h"
#include "server/scheduler/types.h"
#include "server/storage/blobs/blob_store.h"
#include "server/storage/db/readers.h"
#include "server/storage/git/trees.h"

namespace buildml::server {

// A job's name, and its place in each of the two runs that has it.
struct JobPair {
  std::string name;
  std::optional<JobRef> before;
  std::optional<JobRef> after;
};

// The jobs that the request asks for, in the order of its answer.
absl::StatusOr<std::vector<JobPair>> PairJobs(Database& database,
                                              const v1::CompareRunsRequest& request);

// It reads git trees and blobs, so it is not for the loop's thread.
absl::StatusOr<v1::JobComparison> CompareJob(Readers& readers, Trees& trees, BlobStore& blobs,
                                             const JobPair& pair);

}  // namespace buildml::server

#endif  // SERVER_RUNS_COMPARISON_RUN_COMPARISON_H_
