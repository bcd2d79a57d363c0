// Fixing an image's name to its content.

#ifndef SERVER_PLAN_JOBS_IMAGES_H_
#define SERVER_PLAN_JOBS_IMAGES_H_

#include <optional>
#include <string>

#include "server/plan/jobs/registries.h"
#include "server/plan/jobs/run_pins.h"

namespace buildml::server {

// A name with a registry's host is looked up there, and on agents only if the registry does not
// have it. A name without one is looked for on agents first, and one under "localhost" only there.
// Nothing: agents must be asked, and none that fits `need` is in service. What an agent has
// said of its images `since` is taken as true.
absl::StatusOr<std::optional<v1::Image>> ResolveImage(const PlanDeps& deps, Registries& registries,
                                                      RunPins& pins, const std::string& name,
                                                      const HostRequirements& need,
                                                      absl::Time since);

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_IMAGES_H_
