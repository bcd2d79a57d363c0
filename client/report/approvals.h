// Text about the approvals of jobs.

#ifndef CLIENT_REPORT_APPROVALS_H_
#define CLIENT_REPORT_APPROVALS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "buildml/v1/runs.pb.h"
#include "client/terminal/table.h"

namespace buildml::client {

// A table of the decisions on `jobs`, after an empty line. Empty if there is none.
std::string DecisionsText(const std::vector<v1::Job>& jobs, const Canvas& canvas);

// The commands that decide on the first of `jobs` that waits for approval, after an empty line.
// Empty if none waits.
std::string ApprovalHint(int64_t run_id, const std::vector<v1::Job>& jobs);

// For `why`: the commands that decide on exactly what `job` would do now, after an empty line.
// Empty if it does not wait for approval.
std::string ExactApprovalHint(int64_t run_id, const v1::Job& job);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_APPROVALS_H_
