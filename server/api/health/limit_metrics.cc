#include "server/api/health/limit_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "server/api/health/gauges.h"

namespace buildml::server {

std::string RenderRateLimits(const RateLimits::Stats& stats) {
  prometheus::Registry registry;
  auto& applied = prometheus::BuildCounter()
                      .Name("buildml_rate_limited_total")
                      .Help("Times that a limit refused, delayed or closed something.")
                      .Register(registry);
  for (const auto& [limit, count] : stats.applied) {
    applied.Add({{"limit", limit}}).Increment(static_cast<double>(count));
  }
  Gauges gauges;
  gauges.Add("buildml_followers", "Calls that follow a run, a log or a delivery.", {},
             static_cast<double>(stats.followers));
  gauges.Add("buildml_unread_bytes", "Messages that wait for followers to read them.", {},
             static_cast<double>(stats.unread.count()));
  return gauges.Render() + prometheus::TextSerializer().Serialize(registry.Collect());
}

}  // namespace buildml::server
