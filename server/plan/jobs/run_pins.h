// The values that a run resolves once and then keeps: image digests and the commits of checkouts.

#ifndef SERVER_PLAN_JOBS_RUN_PINS_H_
#define SERVER_PLAN_JOBS_RUN_PINS_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "server/storage/db/runs.h"

namespace buildml::server {

// Not thread-safe.
class RunPins {
 public:
  using Resolver = std::function<absl::StatusOr<std::string>()>;

  explicit RunPins(Pins stored) : pins_(std::move(stored)) {}

  std::optional<std::string> Find(const std::string& name) const {
    const auto found = pins_.find(name);
    return found == pins_.end() ? std::nullopt : std::optional(found->second);
  }

  // The value pinned under `name`, from `resolve` if there is none yet. A failure is repeated,
  // without asking again, until ForgetFailures.
  absl::StatusOr<std::string> Pin(const std::string& name, const Resolver& resolve) {
    if (std::optional<std::string> pinned = Find(name)) return *std::move(pinned);
    if (const auto failed = failures_.find(name); failed != failures_.end()) return failed->second;
    absl::StatusOr<std::string> value = resolve();
    if (value.ok()) {
      pins_[name] = fresh_[name] = *value;
    } else {
      failures_[name] = value.status();
    }
    return value;
  }

  void ForgetFailures() { failures_.clear(); }
  // The pins that were made since the last call, to be stored.
  Pins TakeFresh() { return std::exchange(fresh_, {}); }

 private:
  Pins pins_;
  Pins fresh_;
  std::map<std::string, absl::Status> failures_;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_RUN_PINS_H_
