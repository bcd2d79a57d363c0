// The waiting executions, sorted by what they need and by whose they are.

#ifndef SERVER_SCHEDULER_NEED_QUEUE_H_
#define SERVER_SCHEDULER_NEED_QUEUE_H_

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "server/scheduler/cohort.h"
#include "server/scheduler/execution.h"

namespace buildml::server {

struct HostGroup;

// Orders executions by priority, and then by rank.
struct InRankOrder {
  bool operator()(const Execution* a, const Execution* b) const;
};

// The waiting executions of one need, repository, scope and token.
struct TenantQueue {
  const Execution& head() const { return **executions.begin(); }

  NeedQueue* need_queue = nullptr;
  std::set<Execution*, InRankOrder> executions;
  // When the execution at the head of this queue was last placed, or the queue last ceased to be
  // empty. Ageing counts from here.
  absl::Time served;
};

// The waiting executions of one need.
struct NeedQueue {
  // A repository, a scope and a token.
  using Tenant = std::tuple<std::string, std::string, std::string>;

  std::vector<Execution*> Executions() const;

  HostRequirements need;
  // The need's signature, which is its key in the Queue.
  const std::string* signature = nullptr;
  // Rises with each new NeedQueue.
  int64_t serial = 0;
  std::map<Tenant, TenantQueue> tenant_queues;
  int size = 0;
  HostGroup* group = nullptr;

  // The Fleet::version() for which the members below were last worked out. On a long queue they are
  // out of date until Queue::Refresh, which a Walk calls for what it returns.
  int64_t fleet_version = -1;
  // The cohorts that fit the need and are in service.
  std::vector<const Cohort*> cohorts;
  // Those of `cohorts` whose driver is not known to be new enough.
  std::vector<const Cohort*> unsure_cohorts;
  bool has_host = true;
  // Whether a host without accelerators is in service for the need.
  bool has_plain_host = false;
  absl::Time problem_since;
  // No execution's queue deadline comes before this. Queue::Schedule must follow a change.
  absl::Time next_deadline = absl::InfiniteFuture();

  // The reason that the jobs show when no host in service fits; empty if one does.
  std::string problem;
  // When `problem` is next brought up to date. Queue::Schedule must follow a change.
  absl::Time problem_update_time = absl::InfiniteFuture();
  // The earlier of those two times, as of the last Queue::Schedule.
  absl::Time due = absl::InfiniteFuture();
  // The jobs were read from the store, so the reasons that they show may be stale.
  bool restored = false;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_NEED_QUEUE_H_
