// Fixing an image's name to its content.

#ifndef SERVER_PLAN_JOBS_IMAGES_H_
#define SERVER_PLAN_JOBS_IMAGES_H_

#include <string>
#include <variant>

#include "server/plan/jobs/registries.h"
#include "server/plan/jobs/run_pins.h"
#include "server/scheduler/prepared.h"

namespace buildml::server {

using ImageOrWait = std::variant<v1::Image, Prepared::AwaitsAgent>;

// Resolves `name` to a digest, or to the id of an image on agents. A name with a registry's host is
// looked up there, and on agents only if the registry lacks it. A name without one is looked for on
// agents first, and one under "localhost" only there. Returns a wait if agents must be asked and
// none that fits `need` is in service, or if the image is in no registry and only clusters are. An
// agent that has listed its images since `since` is not asked again.
absl::StatusOr<ImageOrWait> ResolveImage(const PlanDeps& deps, Registries& registries,
                                         RunPins& pins, const std::string& name,
                                         const HostRequirements& need, absl::Time since);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_IMAGES_H_
