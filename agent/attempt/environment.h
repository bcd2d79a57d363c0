// What a job sees: its variables, and where its folders are.

#ifndef AGENT_ATTEMPT_ENVIRONMENT_H_
#define AGENT_ATTEMPT_ENVIRONMENT_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "agent/runners/job.h"

namespace buildml::agent {

// Where the job sees its workspace. Errors here are kInvalidArgument.
absl::StatusOr<std::string> Workdir(const Job& job);

// Where the job sees the cache that its pipeline puts at `path`; all but the host's folder. Needs
// the launch's workdir.
absl::StatusOr<records::CacheMount> PlaceCache(const Job& job, const std::string& path);

// The same for a secret's file; all but its source.
absl::StatusOr<records::SecretFile> PlaceSecretFile(const Job& job, const std::string& path);

// All of a host job's variables, or those that a container job has over its image's, secrets
// included. Needs the launch's workdir.
absl::StatusOr<std::map<std::string, std::string>> JobVariables(
    const Job& job, const std::map<std::string, std::string>& device_variables);

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_ENVIRONMENT_H_
