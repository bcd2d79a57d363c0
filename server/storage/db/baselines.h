// The builds that `wheel.max_growth` measures from.

#ifndef SERVER_STORAGE_DB_BASELINES_H_
#define SERVER_STORAGE_DB_BASELINES_H_

#include <string>
#include <vector>

#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// A limit with only its baseline filled in, for the job of `run` with this name. That is the build
// that was accepted for the job, or else its last success in another protected run of the pipeline:
// on the first of `refs` that has one, or failing that on any ref. Empty if there is none.
absl::StatusOr<records::GrowthLimit> FindBaseline(Database& database, const v1::Run& run,
                                                  const std::string& job,
                                                  const std::vector<std::string>& refs);

// Makes `build` the baseline of one job of one run.
absl::Status AcceptAsBaseline(Database& database, RunId run, const std::string& job,
                              ExecutionId build);

}  // namespace buildml::server

#endif  // SERVER_STORAGE_DB_BASELINES_H_
