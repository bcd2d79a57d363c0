// The values that a run resolves once and then keeps: image digests and the commits of checkouts.

#ifndef SERVER_PLAN_JOBS_RUN_PINS_H_
#define SERVER_PLAN_JOBS_RUN_PINS_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "server/plan/jobs/planning_calls.h"
#include "server/storage/db/runs.h"

namespace buildml::server {

// Not thread-safe.
class RunPins {
 public:
  using Resolver = std::function<absl::StatusOr<std::string>()>;

  RunPins(Pins stored, PlanningCalls& calls) : pins_(std::move(stored)), calls_(calls) {}

  // The way for a resolver to ask a remote.
  PlanningCalls& calls() const { return calls_; }

  std::optional<std::string> Find(const std::string& name) const {
    const auto found = pins_.find(name);
    return found == pins_.end() ? std::nullopt : std::optional(found->second);
  }

  // The value pinned under `name`, from `resolve` if there is none yet. A failure is repeated,
  // without asking again, until ForgetFailures, or until the calls that it waits for are answered.
  absl::StatusOr<std::string> Pin(const std::string& name, const Resolver& resolve) {
    if (std::optional<std::string> pinned = Find(name)) return *std::move(pinned);
    if (const auto failed = failures_.find(name); failed != failures_.end()) {
      const FailedPin& failure = failed->second;
      if (failure.missed.empty() || calls_.MissAgain(failure.missed)) return failure.error;
    }
    const auto missed_before = std::ssize(calls_.missed());
    absl::StatusOr<std::string> value = resolve();
    if (value.ok()) {
      pins_[name] = fresh_[name] = *value;
    } else {
      const PlanningCalls::Tickets& missed = calls_.missed();
      failures_[name] = {value.status(), {missed.begin() + missed_before, missed.end()}};
    }
    return value;
  }

  // Pins `value` under `name`, unless that has a value already.
  void Set(const std::string& name, const std::string& value) {
    if (pins_.try_emplace(name, value).second) fresh_[name] = value;
  }

  void ForgetFailures() { failures_.clear(); }
  // The pins that were made since the last call, to be stored.
  Pins TakeFresh() { return std::exchange(fresh_, {}); }

 private:
  struct FailedPin {
    absl::Status error;
    PlanningCalls::Tickets missed;
  };

  Pins pins_;
  PlanningCalls& calls_;
  Pins fresh_;
  std::map<std::string, FailedPin> failures_;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_RUN_PINS_H_
