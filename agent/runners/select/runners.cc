#include "agent/runners/select/runners.h"

#include "agent/runners/supervisor/supervisor.h"

namespace buildml::agent {

const LocalRunner& Runners::Choose(const v1::JobSpec& spec, bool in_pod) const {
  if (spec.has_bake()) return bake_;
  if (in_pod) return pod_;
  if (spec.has_image()) return container_;
  return host_;
}

int ServeSupervisors(std::span<char> room) {
  // Supervisors start no others, so their pool needs no program.
  Runners runners{Path()};
  const auto runner_for = [&runners](const Job& job) -> const LocalRunner& {
    return runners.LocalFor(job);
  };
  SupervisorWork work;
  work.supervise = [&](const Path& folder) { return Supervise(AttemptFolder(folder), runner_for); };
  work.refuse = [](const Path& folder, const absl::Status& why) {
    RecordLaunchFailure(AttemptFolder(folder), why);
  };
  return ServeLaunches(room, work);
}

}  // namespace buildml::agent
