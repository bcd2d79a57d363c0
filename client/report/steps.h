// The steps of jobs, for people. Every text that comes back is printable.

#ifndef CLIENT_REPORT_STEPS_H_
#define CLIENT_REPORT_STEPS_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "buildml/v1/runs.pb.h"
#include "client/terminal/table.h"

namespace buildml::client {

// A table of the steps of each job that this run built. Empty if none has any.
std::string StepsText(const std::vector<v1::Job>& jobs, absl::Time now, const Canvas& canvas);

// An indented table of one attempt's steps. Empty if it has none.
std::string StepLines(const v1::Attempt& attempt, absl::Time now, const Canvas& canvas);

// "step 2/5: NAME" for an attempt that is in a step, and otherwise empty.
std::string RunningStepPhrase(const v1::Attempt& attempt);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_STEPS_H_
