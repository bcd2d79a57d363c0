// What planning works with.

#ifndef SERVER_PLAN_TOOLS_H_
#define SERVER_PLAN_TOOLS_H_

#include <functional>
#include <string>
#include <vector>

#include "common/base/image_reference.h"
#include "common/pipeline/pipeline.h"
#include "server/grants/registry_access.h"
#include "server/scheduler/fit.h"
#include "server/source/mirrors.h"
#include "server/store/database.h"

namespace buildml::server {

struct PlanSettings {
  pipeline::Limits limits;
  // For jobs with no `runs_on.arch`. It is part of a key, so it cannot wait for placement.
  std::string default_arch = NativeArch();
  // The longest that a run may ask for a job to be held.
  absl::Duration max_hold = absl::Hours(4);
  RetryPolicy retry;
  std::vector<RegistryRule> registries;
  // The program that evaluates bake files. Empty: the one that is installed.
  std::string buildx;
};

// What the agents that fit a need have under an image's name.
struct ImagesOnAgents {
  // Whether an agent that fits is in service, and so could be asked.
  bool asked = false;
  // Image ids, newest first: of the agents in service or, if they have none, of the others.
  std::vector<std::string> ids;
};

// Everything here is thread-safe, and outlives whatever is given it.
struct PlanTools {
  PlanSettings settings;
  Readers& readers;
  Mirrors& mirrors;
  // An agent that has listed its images `since` is not made to do so again.
  std::function<absl::StatusOr<ImagesOnAgents>(const Need&, const ImageReference&,
                                               absl::Time since)>
      ask_agents;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_TOOLS_H_
