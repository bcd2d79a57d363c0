// The part of Scheduler that answers questions about agents and attempts, and changes nothing.

#include <tuple>

#include "absl/algorithm/container.h"
#include "common/api/times.h"
#include "server/scheduler/scheduler.h"

namespace buildml::server {
namespace {

bool HasName(const v1::HostImage& listed, const ImageReference& wanted) {
  return absl::c_any_of(listed.references(), [&wanted](const std::string& text) {
    const absl::StatusOr<ImageReference> name = ImageReference::Parse(text);
    return name.ok() && wanted.Names(*name);
  });
}

// How the host's driver would do for the job, if that had the image `listed`.
DriverFit DriverFitWith(const v1::HostImage& listed, const HostRequirements& need,
                        const v1::Host& host) {
  v1::AcceleratorRequest request = need.requirements.accelerator();
  if (listed.has_cuda_env()) *request.mutable_image()->mutable_env() = listed.cuda_env();
  return request.kind() == "cuda" ? DriverFitOf(host, request) : DriverFit::kMet;
}

template <typename Visitor>
void ForEachFitting(const Fleet& fleet, const HostRequirements& need, Visitor visit) {
  for (const Cohort* cohort : fleet.CohortsFor(need)) {
    if (cohort->sample().node) continue;
    for (const auto& [name, agent] : cohort->members()) {
      if (!IsLargeEnough(agent->host(), need.requirements)) continue;
      visit(*agent, agent->WhyUnavailable(need).empty());
    }
  }
}

}  // namespace

std::optional<RunningAttempt> Scheduler::FindRunning(const std::string& attempt_id) const {
  const Execution* const execution = executions_.FindAttempt(attempt_id);
  if (execution == nullptr) return std::nullopt;
  return RunningAttempt{execution->latest(), execution->plan};
}

std::vector<v1::Agent> Scheduler::ListAgents(const std::string& after, int64_t most) const {
  std::vector<v1::Agent> listed;
  for (auto next = fleet_.agents().upper_bound(after);
       next != fleet_.agents().end() && std::ssize(listed) != most; ++next) {
    listed.push_back(next->second.Describe());
  }
  return listed;
}

std::string Scheduler::WhyNoAgentFits(const HostRequirements& need) const {
  return fleet_.AnyFits(need) ? "" : fleet_.WhyNoHost(need);
}

std::vector<std::string> Scheduler::AgentsReadyFor(const HostRequirements& need) const {
  std::vector<std::string> names;
  ForEachFitting(fleet_, need, [&names](const Agent& agent, bool in_service) {
    if (in_service) names.push_back(agent.name());
  });
  return names;
}

ImagesOnAgents Scheduler::FindImage(const HostRequirements& need,
                                    const ImageReference& image) const {
  ImagesOnAgents found = {.asked = fleet_.WhyNoHost(need).empty()};
  found.has_cluster = absl::c_any_of(fleet_.CohortsFor(need), [](const Cohort* cohort) {
    return cohort->sample().node.has_value();
  });
  found.expects_host = found.asked && fleet_.ExpectsHost(need);
  // The lowest rank is best.
  using Rank = std::tuple<bool, bool, bool>;
  std::map<Rank, std::set<std::pair<absl::Time, std::string>, std::greater<>>> by_rank;
  ForEachFitting(fleet_, need, [&](const Agent& agent, bool in_service) {
    for (const v1::HostImage& listed : agent.record.images()) {
      if (!HasName(listed, image)) continue;
      const DriverFit fit = DriverFitWith(listed, need, agent.host());
      by_rank[{fit == DriverFit::kUnmet, !in_service, fit == DriverFit::kDoubtful}].emplace(
          FromProto(listed.create_time()), listed.id());
      if (listed.has_cuda_env()) found.cuda_envs.try_emplace(listed.id(), listed.cuda_env());
    }
  });
  if (by_rank.empty()) return found;
  for (const auto& [time, id] : by_rank.begin()->second) found.ids.push_back(id);
  return found;
}

}  // namespace buildml::server
