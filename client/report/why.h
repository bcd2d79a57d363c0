// The answer of `why`, for people.

#ifndef CLIENT_REPORT_WHY_H_
#define CLIENT_REPORT_WHY_H_

#include <string>

#include "absl/time/time.h"
#include "buildml/v1/runs.pb.h"
#include "client/terminal/table.h"

namespace buildml::client {

// The server's explanation of a job, as printable text.
std::string WhyText(const v1::ExplainJobResponse& answer, absl::Time now, const Canvas& canvas);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_WHY_H_
