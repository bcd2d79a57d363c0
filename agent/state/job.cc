#include "agent/state/job.h"

#include "common/api/times.h"

namespace buildml::agent {

absl::Duration Job::timeout() const {
  const absl::Duration timeout = FromProto(spec().timeout());
  return timeout > absl::ZeroDuration() ? timeout : absl::InfiniteDuration();
}

absl::StatusOr<Job> ReadJob(const AttemptFolder& folder) {
  ASSIGN_OR_RETURN(records::Order order, folder.ReadOrder());
  Job job = {.folder = folder, .assignment = std::move(*order.mutable_assignment())};
  ASSIGN_OR_RETURN(job.launch, ReadRecord<records::Launch>(folder.launch()));
  return job;
}

std::map<std::string, std::string> SecretsOf(const v1::Assignment& assignment) {
  std::map<std::string, std::string> secrets(assignment.secrets().begin(),
                                             assignment.secrets().end());
  if (!assignment.cache_token().empty()) secrets[kCacheTokenVariable] = assignment.cache_token();
  return secrets;
}

}  // namespace buildml::agent
