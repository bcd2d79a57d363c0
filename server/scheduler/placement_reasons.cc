// The part of Placer that puts its decisions into words.

#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "server/scheduler/history.h"
#include "server/scheduler/host_faults.h"
#include "server/scheduler/placement.h"
#include "server/scheduler/retry_hosts.h"

namespace buildml::server {
namespace {

// The end of a placement's reason that tells of earlier attempts which the host or others lost.
std::string DescribeLosses(const Execution& execution, const Agent& agent) {
  if (Setbacks::Of(execution, agent).losses > 0) {
    return "; it lost an earlier attempt, but no other host could take the job";
  }
  if (execution.record.attempts().empty() ||
      execution.latest().outcome().failure() != v1::FAILURE_KIND_AGENT_LOST) {
    return "";
  }
  return absl::StrCat("; ", HostNameOf(execution.latest()), " lost the attempt before");
}

}  // namespace

// Adds to the placement's `reason` what the host holds, and what else bore on the choice.
void Placer::CompleteReason(const Execution& execution, Placement& placement) const {
  const Agent& agent = *placement.agent;
  std::string& reason = placement.reason;
  if (agent.node) {
    absl::StrAppend(&reason, "; the Pod is for the node group ", agent.node->group->name);
  }
  if (const std::string present = placement.forecast.DescribeInventory(execution.spec());
      !present.empty()) {
    absl::StrAppend(&reason, "; it holds ", present);
  }
  if (IsCpuJobOnGpuHost(execution, agent)) {
    absl::StrAppend(&reason, "; no host without accelerators could take the job");
  }
  reason += DescribeLosses(execution, agent);
  if (const std::string driver =
          DescribeDriverFitOf(agent.host(), execution.spec().requirements().accelerator());
      !driver.empty()) {
    absl::StrAppend(&reason, "; ", driver);
  }
  if (const Reservation* reserved = ReservationAgainst(execution, agent)) {
    absl::StrAppend(&reason, "; the job fills in while ",
                    NameFor(execution, *reserved->execution, false), " waits");
  }
  if (const std::string eased = DescribeEasing(execution.record.profile(), placement.grant);
      !eased.empty()) {
    absl::StrAppend(&reason, "; it runs ", eased, " after running out of memory");
  }
}

std::string Placer::WhyNot(const Execution& execution, const NeedQueue& need_queue,
                           const Agent& agent) const {
  const v1::AcceleratorRequest& request = need_queue.need.requirements.accelerator();
  if (DriverFitOf(agent.host(), request) == DriverFit::kDoubtful &&
      !absl::c_linear_search(need_queue.cohorts, agent.index_slot.cohort)) {
    return DescribeDriverFitOf(agent.host(), request) +
           "; that may do, but a host with a better driver is in service";
  }
  if (AvoidsRefusingHost(execution, agent, need_queue)) return "it could not start the job";
  if (!MayUse(execution, need_queue, agent)) {
    return Setbacks::Of(execution, agent).host_faults > 0
               ? "an earlier attempt met a host fault there"
               : "it lost earlier attempts, so the job waits a few minutes for another host";
  }
  const auto [awaited, own] = ReservationOf(execution);
  const std::string shortfall = Shortfall(execution.sized_request(), agent.host(), agent.available);
  if (own != nullptr && own->awaits_helpers && shortfall.empty() && awaited != &agent) {
    return absl::StrCat("the job starts on ", awaited->name(), " once helpers there have stopped");
  }
  if (own != nullptr && awaited == &agent) {
    if (own->is_claim) return "less urgent jobs are being stopped to make room for this job";
    if (own->awaits_helpers) return "helpers are being stopped to make room for this job";
    return absl::StrCat(own->for_warmth ? "it is warm, and " : "", "it is held for this job",
                        shortfall.empty() ? "" : "; ", shortfall);
  }
  if (!shortfall.empty()) return absl::StrCat("it is busy: ", shortfall);
  if (!Grant(execution, need_queue, agent, agent.available)) {
    return "its free CPUs and memory are kept for jobs that use its accelerators";
  }
  if (own != nullptr && own->for_warmth) {
    return absl::StrCat("it is cold, and waiting for ", awaited->name(), " should finish sooner");
  }
  if (const Reservation* reserved = ReservationAgainst(execution, agent)) {
    return "it is held for " + NameFor(execution, *reserved->execution, true);
  }
  return "jobs ahead in the queue come first";
}

}  // namespace buildml::server
