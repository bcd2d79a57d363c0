#include "server/api/metrics/compile_counters.h"

#include <algorithm>
#include <utility>

#include "common/api/terms.h"
#include "common/api/times.h"

namespace buildml::server {
namespace {

// The sums come from records that the job itself can write, so one attempt adds only this much.
constexpr int kMostCountedCalls = 1'000'000;
constexpr absl::Duration kMostCountedTime = absl::Hours(1000);

double Clamped(int count) { return std::clamp(count, 0, kMostCountedCalls); }

double Clamped(const google::protobuf::Duration& time) {
  return absl::ToDoubleSeconds(std::clamp(FromProto(time), absl::ZeroDuration(), kMostCountedTime));
}

prometheus::Family<prometheus::Counter>& RegisterCounters(prometheus::Registry& registry,
                                                          const char* name, const char* help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
}

}  // namespace

CompileCounters::CompileCounters(prometheus::Registry& registry)
    : calls_(RegisterCounters(registry, "buildml_compile_calls_total",
                              "Compiler calls of ended attempts, by role and verdict.")),
      compile_seconds_(RegisterCounters(registry, "buildml_compile_seconds_total",
                                        "Time that their compilers ran, by role.")),
      saved_seconds_(RegisterCounters(registry, "buildml_compile_saved_seconds_total",
                                      "Compile time that jobs took from the compiler cache.")),
      memory_retries_(RegisterCounters(registry, "buildml_compile_memory_retries_total",
                                       "Compilers that were run again after a kill for memory.")),
      mismatches_(RegisterCounters(registry, "buildml_compile_mismatches_total",
                                   "Cached objects that failed verification, by the job's scope.")),
      bazel_actions_(RegisterCounters(registry, "buildml_compile_bazel_actions_total",
                                      "Jobs' look-ups of Bazel actions, by result.")) {
  // Creates each series at zero, so that Prometheus's rate() sees its first event.
  Count({}, Role::kJob, kProtectedScope);
  Count({}, Role::kHelper, "");
}

void CompileCounters::Count(const v1::CompileUse& use, Role role, const std::string& scope) {
  const char* const word = role == Role::kJob ? "job" : "helper";
  for (const auto& [verdict, count] : {std::pair(v1::COMPILE_VERDICT_HIT, use.hits()),
                                       {v1::COMPILE_VERDICT_MISS, use.misses()},
                                       {v1::COMPILE_VERDICT_UNCACHED, use.uncached()},
                                       {v1::COMPILE_VERDICT_FAILED, use.failed()},
                                       {v1::COMPILE_VERDICT_MISMATCH, use.mismatches()}}) {
    calls_.Add({{"role", word}, {"verdict", EnumWord(verdict)}}).Increment(Clamped(count));
  }
  compile_seconds_.Add({{"role", word}}).Increment(Clamped(use.compile_time()));
  memory_retries_.Add({}).Increment(Clamped(use.memory_retries()));
  mismatches_.Add({{"scope", scope == kProtectedScope ? "protected" : "other"}})
      .Increment(Clamped(use.mismatches()));
  // A helper's hits save nothing, since nobody would have run it without the cache.
  if (role == Role::kHelper) return;
  saved_seconds_.Add({}).Increment(Clamped(use.saved_time()));
  bazel_actions_.Add({{"result", "hit"}}).Increment(Clamped(use.bazel_hits()));
  bazel_actions_.Add({{"result", "miss"}}).Increment(Clamped(use.bazel_misses()));
}

}  // namespace buildml::server
