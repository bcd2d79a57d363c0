#include "server/plan/jobs/repeatable.h"

#include <algorithm>

namespace buildml::server {
namespace {

// Why the job may have effects outside itself. Null if it shows no sign of any: a job that a stored
// result can stand in for is wanted only for what it leaves in its workspace.
const char* WhyNotRepeatable(const pipeline::Job& job, const RepeatFacts& facts) {
  if (facts.is_held) return "it can be held for a shell";
  if (job.preemptible) return *job.preemptible ? nullptr : "it has \"preemptible: false\"";
  if (job.bake || job.commit_image) return "it builds an image";
  if (job.on_host) return "it runs on the host";
  if (!job.secrets.empty()) return "it has secrets";
  if (job.engine) return "it starts containers";
  if (job.container.privileged) return "it is privileged";
  if (std::ranges::any_of(job.container.volumes, &pipeline::Volume::writable)) {
    return "it can write to a volume";
  }
  if (!job.cache) return "it is not cached";
  if (facts.needs_approval) return "it needs approval";
  if (facts.has_concurrency_group) return "it has a concurrency group";
  return job.retry.agent_lost == 0 ? "its retry.agent_lost is 0" : nullptr;
}

}  // namespace

store::v1::PreemptionTerms PlanRepeating(const pipeline::Job& job, const RepeatFacts& facts) {
  store::v1::PreemptionTerms terms;
  const char* const why_not = WhyNotRepeatable(job, facts);
  terms.set_repeatable(why_not == nullptr);
  if (why_not != nullptr) terms.set_why_not_repeatable(why_not);
  return terms;
}

}  // namespace buildml::server
