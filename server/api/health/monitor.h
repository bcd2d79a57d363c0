// /metrics and /healthz.

#ifndef SERVER_API_HEALTH_MONITOR_H_
#define SERVER_API_HEALTH_MONITOR_H_

#include <map>
#include <mutex>
#include <string>

#include "common/http_server/route.h"
#include "server/access/auth/access.h"
#include "server/api/health/gauges.h"
#include "server/main/server.h"

namespace buildml::server {

// Thread-safe. Make it before the core starts.
class Monitor {
 public:
  explicit Monitor(Core& core);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  HttpRoutes Routes(const Access& access);

 private:
  std::string Scrape();
  absl::Status AddFleet(Gauges& gauges);
  absl::Status AddStorage(Gauges& gauges);

  Core& core_;
  std::mutex loads_mutex_;
  // By agent; the latest of each.
  std::map<std::string, v1::HostLoad> loads_;
  std::mutex usage_mutex_;
  StorageUsage usage_;
  absl::Time usage_time_ = absl::InfinitePast();
};

}  // namespace buildml::server

#endif  // SERVER_API_HEALTH_MONITOR_H_
