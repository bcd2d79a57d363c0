// Converts between Abseil's times and the API's, and formats how long a job or a run took.

#ifndef COMMON_API_TIMES_H_
#define COMMON_API_TIMES_H_

#include <google/protobuf/duration.pb.h>
#include <google/protobuf/timestamp.pb.h>

#include <string>

#include "absl/time/time.h"
#include "buildml/v1/runs.pb.h"

namespace buildml {

google::protobuf::Timestamp ToProto(absl::Time time);
google::protobuf::Duration ToProto(absl::Duration duration);
absl::Time FromProto(const google::protobuf::Timestamp& time);
absl::Duration FromProto(const google::protobuf::Duration& duration);

// A duration that is still growing, in whole seconds, so that a live display does not flicker.
std::string Ticking(absl::Duration duration);
// The time that the job has been running, or ran. Empty if it never did.
std::string TimeTaken(const v1::Job& job, absl::Time now);
std::string TimeTaken(const v1::Run& run, absl::Time now);

}  // namespace buildml

#endif  // COMMON_API_TIMES_H_
