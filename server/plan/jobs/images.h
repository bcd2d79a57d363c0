// Fixing an image's name to its content.

#ifndef SERVER_PLAN_JOBS_IMAGES_H_
#define SERVER_PLAN_JOBS_IMAGES_H_

#include <optional>
#include <string>

#include "server/plan/jobs/registries.h"
#include "server/plan/jobs/run_pins.h"

namespace buildml::server {

// Resolves `name` to a digest, or to the id of an image on agents. A name with a registry's host is
// looked up there, and on agents only if the registry lacks it. A name without one is looked for on
// agents first, and one under "localhost" only there. Returns nothing if agents must be asked and
// none that fits `need` is in service. An agent that has listed its images since `since` is not
// asked again.
absl::StatusOr<std::optional<v1::Image>> ResolveImage(const PlanDeps& deps, Registries& registries,
                                                      RunPins& pins, const std::string& name,
                                                      const HostRequirements& need,
                                                      absl::Time since);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_IMAGES_H_
