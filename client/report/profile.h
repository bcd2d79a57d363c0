// What `profile` prints, and the lines on compiling that `show` and `why` have.

#ifndef CLIENT_REPORT_PROFILE_H_
#define CLIENT_REPORT_PROFILE_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "buildml/v1/runs.pb.h"
#include "client/report/json.h"
#include "client/terminal/table.h"

namespace buildml::client {

// The compiling that one host did: a job's attempt, or one of its helpers.
struct HostProfile {
  v1::Attempt attempt;
  // Absent if the server does not have them.
  std::optional<v1::CompileProfile> calls;
};

struct JobProfile {
  v1::Job job;
  HostProfile own;
  std::vector<HostProfile> helpers;
};

// Each list of units has `most_units` rows at most.
std::string ProfileText(const JobProfile& profile, size_t most_units, const Canvas& canvas);
Json ProfileJson(const JobProfile& profile);

// A table of the sums and the helpers of the jobs that this run built with `compile`. May be empty.
std::string CompilesText(const std::vector<v1::Job>& jobs, const Canvas& canvas);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_PROFILE_H_
