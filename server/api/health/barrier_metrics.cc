#include "server/api/health/barrier_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "server/api/health/gauges.h"

namespace buildml::server {

std::string RenderBarrier(const BarrierKeeper::Stats& stats) {
  prometheus::Registry registry;
  auto& rounds = prometheus::BuildCounter()
                     .Name("buildml_barrier_rounds_total")
                     .Help("Times that the latest commits were copied to the bucket for a waiter.")
                     .Register(registry);
  rounds.Add({{"result", "ok"}}).Increment(static_cast<double>(stats.rounds));
  rounds.Add({{"result", "failed"}}).Increment(static_cast<double>(stats.failed_rounds));
  prometheus::BuildCounter()
      .Name("buildml_barrier_round_seconds_total")
      .Help("The time that those rounds took.")
      .Register(registry)
      .Add({})
      .Increment(absl::ToDoubleSeconds(stats.busy));
  Gauges gauges;
  gauges.Add("buildml_barrier_waiting", "Replies, orders and steps that wait for the bucket.", {},
             static_cast<double>(stats.waiting));
  gauges.Add("buildml_barrier_behind_seconds", "How long rounds have gone on without success.", {},
             absl::ToDoubleSeconds(stats.behind));
  return gauges.Render() + prometheus::TextSerializer().Serialize(registry.Collect());
}

}  // namespace buildml::server
