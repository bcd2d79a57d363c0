#include "agent/runners/select/runners.h"

#include "agent/runners/supervisor/supervisor.h"

namespace buildml::agent {

const LocalRunner& Runners::LocalFor(const v1::JobSpec& spec) const {
  if (spec.has_bake()) return bake_;
  if (spec.has_image()) return container_;
  return host_;
}

int ServeSupervisors(std::span<char> room) {
  // Supervisors start no others, so their pool needs no program.
  Runners runners{Path()};
  const auto runner_for = [&runners](const v1::JobSpec& spec) -> const LocalRunner& {
    return runners.LocalFor(spec);
  };
  SupervisorWork work;
  work.supervise = [&](const Path& folder) { return Supervise(AttemptFolder(folder), runner_for); };
  work.refuse = [](const Path& folder, const absl::Status& why) {
    RecordLaunchFailure(AttemptFolder(folder), why);
  };
  return ServeLaunches(room, work);
}

}  // namespace buildml::agent
