// A profile in Chrome's trace event format, which Perfetto opens.

#ifndef CLIENT_REPORT_TRACE_H_
#define CLIENT_REPORT_TRACE_H_

#include <string>

#include "client/report/profile.h"

namespace buildml::client {

// Each host is a process, and its threads are lanes in which no two calls overlap. Times count from
// the first call, by each host's own clock.
std::string TraceJson(const JobProfile& profile);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_TRACE_H_
