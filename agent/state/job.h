// An attempt's folder with the two records that describe its job.

#ifndef AGENT_STATE_JOB_H_
#define AGENT_STATE_JOB_H_

#include <map>
#include <string>

#include "absl/time/time.h"
#include "agent/state/attempt_folder.h"
#include "agent/state/records.pb.h"

namespace buildml::agent {

// An attempt that is set up and ready to run.
struct Job {
  AttemptFolder folder;
  v1::Assignment assignment;
  records::Launch launch;

  const v1::JobSpec& spec() const { return assignment.spec(); }
  // How the job reaches the engine, for its own container or for those it starts. It names none
  // for a plain host job.
  const records::Container& engine() const {
    return launch.has_container() ? launch.container() : launch.host_engine();
  }
  // The time limit of `run`; infinite when the job has none.
  absl::Duration timeout() const;
};

absl::StatusOr<Job> ReadJob(const AttemptFolder& folder);

// The variable that holds the attempt's token for the compiler cache's HTTP address.
inline constexpr char kCacheTokenVariable[] = "BUILDML_CACHE_TOKEN";

// The values that the job is given and must not give away, by name: its secrets and that token.
std::map<std::string, std::string> SecretsOf(const v1::Assignment& assignment);

}  // namespace buildml::agent

#endif  // AGENT_STATE_JOB_H_
