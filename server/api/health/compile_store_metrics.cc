#include "server/api/health/compile_store_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "server/api/health/gauges.h"

namespace buildml::server {
namespace {

// Every series is there from the start, so that a rate over it counts the first event.
std::string RenderStoreCounters(compile::StoreStats store) {
  prometheus::Registry registry;
  auto& requests = prometheus::BuildCounter()
                       .Name("buildml_compile_store_requests_total")
                       .Help("Reads and writes of the compiler cache.")
                       .Register(registry);
  for (const char* const protocol : {"units", "bazel", "sccache", "ccache", "profiles"}) {
    for (const char* const result : {"hit", "miss", "stored", "refused", "error"}) {
      requests.Add({{"protocol", protocol}, {"result", result}})
          .Increment(static_cast<double>(store.requests[{protocol, result}]));
    }
  }
  auto& evictions = prometheus::BuildCounter()
                        .Name("buildml_compile_store_evictions_total")
                        .Help("Entries that were removed from the compiler cache.")
                        .Register(registry);
  for (const char* const reason : {"budget", "disk", "request", "damage"}) {
    evictions.Add({{"reason", reason}}).Increment(static_cast<double>(store.evictions[reason]));
  }
  return prometheus::TextSerializer().Serialize(registry.Collect());
}

}  // namespace

std::string RenderCompileStore(const compile::StoreStats& store,
                               const compile::LeaseStats& leases) {
  Gauges gauges;
  const auto add = [&gauges](const char* name, const char* help, const Labels& labels,
                             int64_t value) {
    gauges.Add(name, help, labels, static_cast<double>(value));
  };
  constexpr std::array<const char*, compile::kScopeGroups> kGroupNames = {"forks", "branches",
                                                                          "protected"};
  for (size_t i = 0; i < kGroupNames.size(); ++i) {
    const Labels group = {{"scopes", kGroupNames.at(i)}};
    add("buildml_compile_store_bytes", "The size of the compiler cache's entries.", group,
        store.usage.at(i).size.count());
    add("buildml_compile_store_entries", "Entries in the compiler cache.", group,
        store.usage.at(i).entries);
  }
  add("buildml_compile_store_budget_bytes", "The most that the compiler cache may hold.", {},
      store.budget.count());
  constexpr char kLeasesHelp[] = "Leases on compiles.";
  add("buildml_compile_store_leases", kLeasesHelp, {{"state", "held"}}, leases.held);
  add("buildml_compile_store_leases", kLeasesHelp, {{"state", "waiting"}}, leases.waiting);
  return gauges.Render() + RenderStoreCounters(store);
}

}  // namespace buildml::server
