// The counters of what attempts report about their compiler calls.

#ifndef SERVER_API_METRICS_COMPILE_COUNTERS_H_
#define SERVER_API_METRICS_COMPILE_COUNTERS_H_

#include <prometheus/counter.h>
#include <prometheus/registry.h>

#include <string>

#include "buildml/v1/compile.pb.h"

namespace buildml::server {

// Thread-safe. The registry must outlive it.
class CompileCounters {
 public:
  // Whether an attempt was a job's own, or helped one.
  enum class Role { kJob, kHelper };

  explicit CompileCounters(prometheus::Registry& registry);

  // Counts the sums of one ended attempt of a job in `scope`.
  void Count(const v1::CompileUse& use, Role role, const std::string& scope);

 private:
  using Family = prometheus::Family<prometheus::Counter>;

  Family& calls_;
  Family& compile_seconds_;
  Family& saved_seconds_;
  Family& memory_retries_;
  Family& mismatches_;
  Family& bazel_actions_;
};

}  // namespace buildml::server

#endif  // SERVER_API_METRICS_COMPILE_COUNTERS_H_
