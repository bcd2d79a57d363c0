#include "server/plan/jobs/repeatable.h"

#include <functional>

#include "tests/support/testing.h"

namespace buildml::server {
namespace {

pipeline::Job CachedContainerJob() {
  pipeline::Job job;
  job.image = "builder";
  job.cache = true;
  return job;
}

TEST_CASE("A job with any sign of side effects is repeated only if its pipeline says so") {
  using Edit = std::function<void(pipeline::Job&, RepeatFacts&)>;
  const std::vector<std::pair<std::string, Edit>> signs = {
      {"it builds an image", [](auto& job, auto&) { job.bake.emplace(); }},
      {"it builds an image", [](auto& job, auto&) { job.commit_image.emplace(); }},
      {"it runs on the host", [](auto& job, auto&) { job.on_host = true; }},
      {"it has secrets", [](auto& job, auto&) { job.secrets.emplace_back(); }},
      {"it starts containers", [](auto& job, auto&) { job.engine = true; }},
      {"it is privileged", [](auto& job, auto&) { job.container.privileged = true; }},
      {"it can write to a volume",
       [](auto& job, auto&) { job.container.volumes.emplace_back().writable = true; }},
      {"it is not cached", [](auto& job, auto&) { job.cache = false; }},
      {"it needs approval", [](auto&, auto& facts) { facts.needs_approval = true; }},
      {"it has a concurrency group",
       [](auto&, auto& facts) { facts.has_concurrency_group = true; }},
      {"its retry.agent_lost is 0", [](auto& job, auto&) { job.retry.agent_lost = 0; }}};
  CHECK(PlanRepeating(CachedContainerJob(), {}).repeatable());
  for (const auto& sign : signs) {
    CAPTURE(sign.first);
    pipeline::Job job = CachedContainerJob();
    RepeatFacts facts;
    sign.second(job, facts);
    CHECK_FALSE(PlanRepeating(job, facts).repeatable());
    CHECK(PlanRepeating(job, facts).why_not_repeatable() == sign.first);
    job.preemptible = true;
    CHECK(PlanRepeating(job, facts).repeatable());
  }
}

TEST_CASE("A job that opts out or can be held is never repeated") {
  pipeline::Job job = CachedContainerJob();
  job.preemptible = false;
  CHECK_FALSE(PlanRepeating(job, {}).repeatable());
  job.preemptible = true;
  CHECK_FALSE(PlanRepeating(job, {.is_held = true}).repeatable());
}

}  // namespace
}  // namespace buildml::server
