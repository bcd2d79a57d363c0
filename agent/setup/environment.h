// A job's variables, and the places of its caches and secret files.

#ifndef AGENT_SETUP_ENVIRONMENT_H_
#define AGENT_SETUP_ENVIRONMENT_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "agent/setup/job_view.h"
#include "agent/state/job.h"

namespace buildml::agent {

// kInvalidArgument unless a program can be started with the variable.
absl::Status CheckVariable(const std::string& name, const std::string& value);

// The mount for the cache that the job's pipeline puts at `path`, with its `folder` on the host
// left unset. The launch's workdir must be set.
absl::StatusOr<records::CacheMount> PlaceCache(const Job& job, const JobView& view,
                                               const std::string& path);

// Where the job sees the secret file that its pipeline puts at `path`. The source is left unset.
absl::StatusOr<records::SecretFile> PlaceSecretFile(const Job& job, const JobView& view,
                                                    const std::string& path);

// All of a host job's variables, or those that a container job has over its image's, secrets
// included. Needs the launch's workdir.
absl::StatusOr<std::map<std::string, std::string>> JobVariables(
    const Job& job, const JobView& view,
    const std::map<std::string, std::string>& device_variables);

}  // namespace buildml::agent

#endif  // AGENT_SETUP_ENVIRONMENT_H_
