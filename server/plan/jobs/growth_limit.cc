#include "server/plan/jobs/growth_limit.h"

#include <variant>
#include <vector>

#include "server/storage/db/baselines.h"

namespace buildml::server {
namespace {

// The refs whose protected builds are nearest to the run, best first. Without this order, a build
// of an old release branch would make the next build of the default branch look as if it had grown.
std::vector<std::string> BaselineRefs(const v1::Run& run, const records::RunPlan& plan) {
  std::vector<std::string> refs;
  if (!run.ref().empty()) refs.push_back(run.ref());
  if (const auto base = plan.event_values().find("base_ref"); base != plan.event_values().end()) {
    refs.push_back("refs/heads/" + base->second);
  }
  if (!plan.default_branch().empty()) refs.push_back("refs/heads/" + plan.default_branch());
  return refs;
}

}  // namespace

absl::StatusOr<std::optional<records::GrowthLimit>> PlanGrowthLimit(Readers& readers,
                                                                    const v1::Run& run,
                                                                    const records::RunPlan& plan,
                                                                    const std::string& name,
                                                                    const pipeline::Job& job) {
  if (!job.wheel || !job.wheel->max_growth) return std::nullopt;
  ASSIGN_OR_RETURN(records::GrowthLimit limit,
                   readers.Get(FindBaseline, run, name, BaselineRefs(run, plan)));
  const pipeline::Growth& most = *job.wheel->max_growth;
  if (const Bytes* const size = std::get_if<Bytes>(&most)) {
    limit.set_bytes(size->count());
  } else {
    limit.set_share(std::get<double>(most));
  }
  return limit;
}

}  // namespace buildml::server
