// /metrics, /healthz and /readyz.

#ifndef SERVER_API_HEALTH_MONITOR_H_
#define SERVER_API_HEALTH_MONITOR_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/http_server/route.h"
#include "server/access/auth/access.h"
#include "server/agents/connections.h"
#include "server/api/health/gauges.h"
#include "server/api/metrics/metrics.h"
#include "server/loop/loop.h"
#include "server/maintenance/retention.h"
#include "server/storage/db/readers.h"

namespace buildml::server {

// Counts the builds that jobs did not have to repeat.
LoopObserver SavingsObserver(Metrics& metrics);

// Thread-safe.
class Monitor {
 public:
  Monitor(Readers& readers, Loop& loop, AgentConnections& connections, Retention& retention,
          Metrics& metrics)
      : readers_(readers),
        loop_(loop),
        connections_(connections),
        retention_(retention),
        metrics_(metrics) {}

  // Adds what `render` returns, in Prometheus's text format, to each scrape. Call it before Routes.
  void AddSource(std::function<std::string()> render) { sources_.push_back(std::move(render)); }
  // Has /healthz fail with the error of `check`, which must not block. Call it before Routes.
  void AddCheck(std::function<absl::Status()> check) { checks_.push_back(std::move(check)); }
  HttpRoutes Routes(const Access& access);

 private:
  absl::Status Health() const;
  std::string Scrape();
  absl::Status AddFleet(Gauges& gauges);
  absl::Status AddStorage(Gauges& gauges);

  Readers& readers_;
  Loop& loop_;
  AgentConnections& connections_;
  Retention& retention_;
  Metrics& metrics_;
  std::vector<std::function<std::string()>> sources_;
  std::vector<std::function<absl::Status()>> checks_;
  absl::Mutex usage_mutex_;
  StorageUsage usage_ ABSL_GUARDED_BY(usage_mutex_);
  absl::Time usage_time_ ABSL_GUARDED_BY(usage_mutex_) = absl::InfinitePast();
};

}  // namespace buildml::server

#endif  // SERVER_API_HEALTH_MONITOR_H_
