// Which grants a job needs.

#ifndef SERVER_PLAN_JOBS_PERMISSION_H_
#define SERVER_PLAN_JOBS_PERMISSION_H_

#include "common/pipeline/job.h"
#include "server/access/policy/privileges.h"
#include "server/scheduler/types.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Whether an admin started the run by hand.
bool IsAdminsRun(const v1::Run& run, const records::RunPlan& plan);

// The run's privileges, by the repository's settings as they are now. Fails if the repository has
// been removed, or has no pool that the run may use.
absl::StatusOr<Privileges> ReadPrivileges(Database& database, const v1::Run& run,
                                          const records::RunPlan& plan);

// kPermissionDenied, naming each grant that the job needs and the run lacks. `dry_run` is
// the run's.
absl::Status CheckPrivileges(const Privileges& privileges, const pipeline::Job& job, bool dry_run);

// kPermissionDenied unless the repository builds pull requests from forks.
absl::Status CheckBuildsForks(const v1::Repo& repo);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_PERMISSION_H_
