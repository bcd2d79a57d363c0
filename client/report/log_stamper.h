// Putting times before the lines of a log.

#ifndef CLIENT_REPORT_LOG_STAMPER_H_
#define CLIENT_REPORT_LOG_STAMPER_H_

#include <string>

#include "buildml/v1/runs.pb.h"

namespace buildml::client {

// Starts each line with the time at which it began to be printed, in UTC. The result does not
// depend on where the log is cut into pieces. Not thread-safe.
class LogStamper {
 public:
  std::string Feed(const v1::ReadLogResponse& piece);
  // Whether any line had no time, and was left as it is.
  bool lacked_times() const { return lacked_times_; }

 private:
  bool starts_line_ = true;
  bool lacked_times_ = false;
};

}  // namespace buildml::client

#endif  // CLIENT_REPORT_LOG_STAMPER_H_
