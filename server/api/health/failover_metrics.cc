#include "server/api/health/failover_metrics.h"

#include "server/api/health/gauges.h"

namespace buildml::server {

std::string RenderFailover(const failover::Report& report) {
  Gauges gauges;
  gauges.Add("buildml_failover_holder", "Whether this server holds the lease and serves.", {},
             report.is_holder ? 1 : 0);
  gauges.Add("buildml_failover_term", "The lease's term.", {}, static_cast<double>(report.term));
  gauges.Add("buildml_failover_ready",
             "Whether the holder has a whole copy in the bucket, or the standby has caught up.", {},
             report.is_ready ? 1 : 0);
  gauges.Add("buildml_failover_set_aside_databases",
             "Databases of this server's past terms that may have what the bucket never got.", {},
             static_cast<double>(report.set_aside_databases));
  if (report.is_holder) {
    gauges.Add("buildml_failover_lag_seconds", "How far the database's copy may be behind.", {},
               absl::ToDoubleSeconds(report.lag));
  }
  return gauges.Render();
}

}  // namespace buildml::server
