// Refusing a run or a job that would not fit in the messages that carry it. Each error names the
// largest part.

#ifndef SERVER_PLAN_JOBS_SIZE_CHECKS_H_
#define SERVER_PLAN_JOBS_SIZE_CHECKS_H_

#include <vector>

#include "absl/status/status.h"
#include "common/base/units.h"
#include "server/access/policy/registry_access.h"
#include "server/scheduler/types.h"

namespace buildml::server {

// `secrets` is the size of the job's secrets. They and the logins among `registries` are added to
// the order when it is sent.
absl::Status CheckOrderSize(const v1::JobSpec& spec, Bytes secrets,
                            const std::vector<RegistryRule>& registries);
absl::Status CheckReleaseSize(const records::Release& release);
absl::Status CheckRunSize(const v1::Run& run);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_SIZE_CHECKS_H_
