// Handing a job its secrets.

#ifndef AGENT_SETUP_SECRETS_H_
#define AGENT_SETUP_SECRETS_H_

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "agent/setup/job_view.h"
#include "agent/state/job.h"

namespace buildml::agent {

// The value of the job's secret `name`. kFailedPrecondition: the assignment came without it.
absl::StatusOr<std::string> SecretValue(const Job& job, const std::string& name);

// The secrets that the `env` of any step reads. Each reaches only those steps.
std::set<std::string> SecretsOfSteps(const v1::JobSpec& spec);

// Writes the secrets that a script takes as files, and adds them to the launch. The workspace and
// the caches must be in place. A path that cannot work is kInvalidArgument.
absl::Status WriteSecretFiles(Job& job, const JobView& view);

}  // namespace buildml::agent

#endif  // AGENT_SETUP_SECRETS_H_
