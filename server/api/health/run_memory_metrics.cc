#include "server/api/health/run_memory_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "server/api/health/gauges.h"

namespace buildml::server {

std::string RenderRunMemory(const RunMemory& memory) {
  prometheus::Registry registry;
  prometheus::BuildCounter()
      .Name("buildml_run_memory_refusals_total")
      .Help("Runs and jobs that were refused for their size.")
      .Register(registry)
      .Add({})
      .Increment(static_cast<double>(memory.refusals()));
  Gauges gauges;
  gauges.Add("buildml_run_memory_bytes", "The memory that is set aside for live runs.", {},
             static_cast<double>(memory.reserved().count()));
  gauges.Add("buildml_run_memory_limit_bytes", "The most that may be: limits.run_memory.", {},
             static_cast<double>(memory.budget().count()));
  return prometheus::TextSerializer().Serialize(registry.Collect()) + gauges.Render();
}

}  // namespace buildml::server
