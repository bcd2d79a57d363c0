// Names and settings shared by the parts of the scheduler.

#ifndef SERVER_SCHEDULER_TYPES_H_
#define SERVER_SCHEDULER_TYPES_H_

#include <compare>
#include <cstdint>

#include "absl/time/time.h"
#include "buildml/store/v1/records.pb.h"
#include "common/base/units.h"

namespace buildml::server {

namespace records = store::v1;

enum class RunId : int64_t {};
enum class ExecutionId : int64_t {};

constexpr int64_t Raw(RunId id) { return static_cast<int64_t>(id); }
constexpr int64_t Raw(ExecutionId id) { return static_cast<int64_t>(id); }

// A plan as the database stores it. The scheduler only passes one on.
struct PackedPlan;

struct JobRef {
  RunId run{};
  int index = 0;

  auto operator<=>(const JobRef&) const = default;
};

// The rules of placement. The server runs with all of them; the simulator switches them off to
// measure what each is worth.
struct Policies {
  bool fair_share = true;
  bool longest_path = true;
  // Reserve a host for a job that fits nowhere yet.
  bool reserve = true;
  // Let short jobs use a reserved host meanwhile.
  bool backfill = true;
  bool prefer_warm = true;
  bool wait_for_warm = true;
  bool spare_accelerators = true;
  // Stop less urgent attempts to make room. The setting `preemption` turns this off in the server.
  bool preempt = true;
};

struct SchedulerSettings {
  // How long an agent may be away before its attempts count as lost.
  absl::Duration agent_lease = absl::Minutes(2);
  // How long a job waits while no host in service fits it.
  absl::Duration queue_deadline = absl::Hours(24);
  // Hosts are started when jobs wait, so a job that cannot be a Pod waits for one even if its pools
  // have only clusters now.
  bool hosts_on_demand = false;
  absl::Duration max_warm_wait = absl::Minutes(10);
  // Fair share: for each wait of this length with no job placed, a repository or scope counts as
  // using a tenth of the fleet less.
  absl::Duration ageing = absl::Minutes(10);
  int faults_to_suspend = 3;
  absl::Duration probe_interval = absl::Seconds(30);
  // How long storing an attempt's new phase may be put off. A phase is not worth a commit of its
  // own, since the agent reports it again after a restart; a short job's phases are never written.
  absl::Duration phase_delay = absl::Milliseconds(100);
  Bytes max_artifact = GiB(64);
  Bytes max_log = GiB(1);
  Policies policies;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_TYPES_H_
