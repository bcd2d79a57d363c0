// What a server with failover says about itself.

#ifndef SERVER_FAILOVER_REPORT_H_
#define SERVER_FAILOVER_REPORT_H_

#include <cstdint>

#include "absl/time/time.h"

namespace buildml::server::failover {

struct Report {
  bool is_holder = false;
  // The lease's term as this server last saw it.
  int64_t term = 0;
  // For the holder, whether the lease names its copy. For a standby, whether it could take over
  // with little left to fetch.
  bool is_ready = false;
  // For the holder, how old the latest state of its database is that the bucket is known to have.
  absl::Duration lag;
  int64_t set_aside_databases = 0;
};

}  // namespace buildml::server::failover

#endif  // SERVER_FAILOVER_REPORT_H_
