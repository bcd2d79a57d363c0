#include "server/scheduler/host_faults.h"

#include <algorithm>
#include <set>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "server/scheduler/pools.h"

namespace buildml::server {
namespace {

// The most attempts of an execution that cost it no retry. Without a cap, a mistyped device would
// be tried on every host of the fleet.
constexpr int kMostFreeAttempts = 8;

// As HostNameOf gives them. That of a cluster, for a Pod that had no node, stands for all its
// nodes.
using HostNames = std::set<std::string>;

bool IsAmong(const Agent& agent, const HostNames& names) {
  return names.contains(agent.name()) || names.contains(agent.owner().name());
}

bool AnotherHostSuits(const std::vector<const Cohort*>& cohorts, const HostRequirements& need,
                      const HostNames& except) {
  return absl::c_any_of(cohorts, [&](const Cohort* cohort) {
    if (cohort->sample().node && except.contains(cohort->sample().owner().name())) return false;
    return absl::c_any_of(cohort->members(), [&](const auto& member) {
      return !except.contains(member.second->name()) && member.second->Suits(need);
    });
  });
}

HostNames RefusingHosts(const Execution& execution) {
  HostNames names;
  for (const v1::Attempt& attempt : execution.record.attempts()) {
    if (HostRefusesJob(attempt.outcome())) names.insert(HostNameOf(attempt));
  }
  return names;
}

// Whether the attempt says nothing about the job's chances elsewhere: its host lacks a path, or has
// failed another attempt too since one last ran there.
bool IsFreeAttempt(const v1::Attempt& attempt, const Fleet& fleet) {
  const Agent* const agent = fleet.FindHost(HostNameOf(attempt));
  return attempt.outcome().host_finding() == v1::HOST_FINDING_LACKS_PATH ||
         (agent != nullptr && agent->record.faults() > 1);
}

bool PassedProbe(const v1::Attempt& attempt) {
  const v1::HostFinding finding = attempt.outcome().host_finding();
  return finding == v1::HOST_FINDING_WORKS || finding == v1::HOST_FINDING_REFUSES_JOB;
}

// Blames the job for a host fault that it met again and again on hosts that passed their probes.
void BlameJobIfRepeated(const Execution& execution, v1::Outcome& outcome) {
  const auto repeats = absl::c_count_if(execution.record.attempts(), PassedProbe);
  if (outcome.host_finding() != v1::HOST_FINDING_WORKS || repeats < 2) return;
  switch (outcome.failure_if_job_at_fault()) {
    case v1::FAILURE_KIND_SETUP:
    case v1::FAILURE_KIND_SCRIPT:
    case v1::FAILURE_KIND_OUTPUTS:
    case v1::FAILURE_KIND_REGISTRY:
    case v1::FAILURE_KIND_DISK_LIMIT:
      outcome.set_failure(outcome.failure_if_job_at_fault());
      absl::StrAppend(outcome.mutable_message(), "; ", repeats,
                      " attempts failed on hosts that passed their probes");
      return;
    default:
      return;
  }
}

// Whether the job asks for something that a host in good order may lack, such as a device file, a
// network, a range of user ids or a high ulimit.
bool DependsOnHostSetUp(const v1::JobSpec& spec) {
  v1::ContainerSettings settings = spec.container();
  settings.clear_workdir();
  settings.clear_shm_bytes();
  if (settings.network() == "none") settings.clear_network();
  return settings.ByteSizeLong() != 0;
}

// Whether the attempt may have failed in pulling its image. A controller knows no times, but says
// when that was the cause.
bool MayBeAboutImage(const v1::Attempt& attempt) {
  const v1::Outcome& outcome = attempt.outcome();
  if (outcome.usage().has_run_time()) return false;
  return !attempt.grant().has_pod() || HostRefusesJob(outcome) ||
         outcome.failure_if_job_at_fault() == v1::FAILURE_KIND_REGISTRY;
}

// Whether the hosts are the same in what an image may depend on.
bool AreAlikeFor(const v1::JobSpec& spec, const v1::Host& one, const v1::Host& other) {
  const auto drivers = [](const v1::Host& host) {
    std::set<std::string> versions;
    for (const v1::Device& device : host.devices()) versions.insert(device.driver_version());
    return versions;
  };
  return one.arch() == other.arch() && one.engine() == other.engine() &&
         (!HostRequirements::Of(spec).wants_devices() || drivers(one) == drivers(other));
}

}  // namespace

bool HostRefusesJob(const v1::Outcome& outcome) {
  return outcome.failure() == v1::FAILURE_KIND_SETUP &&
         (outcome.host_finding() == v1::HOST_FINDING_REFUSES_JOB ||
          outcome.host_finding() == v1::HOST_FINDING_LACKS_PATH);
}

bool MayBeHostsDoing(const v1::Outcome& outcome) {
  return outcome.failure() == v1::FAILURE_KIND_HOST_FAULT || HostRefusesJob(outcome);
}

bool AvoidsRefusingHost(const Execution& execution, const Agent& agent,
                        const NeedQueue& need_queue) {
  const HostNames refusing = RefusingHosts(execution);
  return IsAmong(agent, refusing) &&
         AnotherHostSuits(need_queue.cohorts, need_queue.need, refusing);
}

bool PrepareRetryOfHostFault(const Execution& execution, v1::Outcome& outcome, const Fleet& fleet) {
  const HostRequirements need = HostRequirements::Of(execution.spec());
  const std::vector<const Cohort*> serving = fleet.CohortsServing(need);
  HostNames tried;
  int failures = 0;
  int free_attempts = 0;
  int lacking = 0;
  for (const v1::Attempt& attempt : execution.record.attempts()) {
    if (!MayBeHostsDoing(attempt.outcome())) continue;
    ++failures;
    if (IsFreeAttempt(attempt, fleet)) ++free_attempts;
    if (attempt.outcome().host_finding() == v1::HOST_FINDING_LACKS_PATH) ++lacking;
    tried.insert(HostNameOf(attempt));
  }
  // Once every host has been tried, failing every job no longer sets a host apart from the rest.
  if (!AnotherHostSuits(serving, need, tried)) free_attempts = lacking;
  const int allowed = execution.plan->retry().host_fault();
  const bool has_retry =
      allowed > 0 && failures - std::min(free_attempts, kMostFreeAttempts) <= allowed;
  if (!HostRefusesJob(outcome)) {
    if (!has_retry) BlameJobIfRepeated(execution, outcome);
    return has_retry;
  }
  const HostNames refusing = RefusingHosts(execution);
  if (has_retry && AnotherHostSuits(serving, need, refusing)) return true;
  if (refusing.size() > 1) {
    absl::StrAppend(outcome.mutable_message(), "; ", refusing.size(),
                    " hosts could not start the job");
  }
  return false;
}

std::vector<const v1::Attempt*> FaultsProvenBySuccess(const Execution& execution,
                                                      const Fleet& fleet) {
  std::vector<const v1::Attempt*> proven;
  const v1::JobSpec& spec = execution.spec();
  // A fork's job could fail on one host on purpose.
  if (execution.record.attempts_size() < 2 || IsForkScope(spec.scope()) ||
      DependsOnHostSetUp(spec)) {
    return proven;
  }
  const Agent* const good = fleet.FindHost(HostNameOf(execution.latest()));
  if (good == nullptr) return proven;
  const bool had_image = spec.has_image() && !execution.record.pulled_image();
  HostNames seen = {good->name()};
  for (const v1::Attempt& attempt : execution.record.attempts()) {
    const v1::Outcome& outcome = attempt.outcome();
    // An agent that found its host broken has taken it out of service itself.
    if (!MayBeHostsDoing(outcome) || outcome.host_finding() == v1::HOST_FINDING_BROKEN) continue;
    // Jobs fill a disk, and a host with a larger one shows nothing against this one.
    if (outcome.failure_if_job_at_fault() == v1::FAILURE_KIND_DISK_LIMIT) continue;
    // A host that had the image does not show that the registry would have given it.
    if (had_image && MayBeAboutImage(attempt)) continue;
    const Agent* const agent = fleet.FindHost(HostNameOf(attempt));
    if (agent == nullptr || !AreAlikeFor(spec, agent->host(), good->host())) continue;
    if (seen.insert(agent->name()).second) proven.push_back(&attempt);
  }
  return proven;
}

}  // namespace buildml::server
