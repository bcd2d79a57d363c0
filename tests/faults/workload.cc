#include "tests/faults/workload.h"

#include "common/api/terms.h"
#include "tests/faults/approvals.h"

namespace buildml::faults {
namespace {

// Every one of these fits the simulation's largest host.
server::Prepared::Work RandomWork(World& world, const v1::Run& run, const std::string& job) {
  auto plan = std::make_shared<records::ExecutionPlan>();
  plan->set_job(job);
  // The run has no id yet, but its commit is as good for telling it from the others.
  plan->set_run_id(1 + std::stoi(run.commit()));
  // Few keys, so that runs share builds and results.
  if (!world.OneIn(3)) plan->set_key(absl::StrCat("key", world.Below(6)));
  plan->add_parts()->set_name("script");
  plan->mutable_retry()->set_script(world.Below(2));
  plan->mutable_retry()->set_out_of_memory(2);
  plan->mutable_retry()->set_agent_lost(2);
  plan->mutable_retry()->set_host_fault(2);
  v1::JobSpec& spec = *plan->mutable_spec();
  spec.set_repository(run.repository());
  spec.set_scope(run.scope());
  spec.set_script(absl::StrCat(run.commit(), "/", job));
  spec.mutable_image()->set_digest("image");
  spec.mutable_image()->set_pinned_reference("registry.test/base@image");
  v1::Requirements& asked = *spec.mutable_requirements();
  asked.set_arch("x86_64");
  asked.set_millicpus(1000 << world.Below(2));
  asked.set_memory_bytes(GiB(4 * int64_t{world.Below(3)}).count());
  if (world.OneIn(2)) {
    asked.mutable_accelerator()->set_kind("cuda");
    asked.mutable_accelerator()->set_count(1 + world.Below(2));
  }
  if (world.OneIn(3)) {
    spec.mutable_compile()->set_hosts(2 + world.Below(2));
    spec.add_secrets()->set_name("token");
  }
  server::Prepared::Work work = {.plan = std::move(plan), .priority = world.Below(2)};
  work.terms.set_repeatable(!world.OneIn(4));
  // Long enough for waiting to cost more than preempting, unless the job turns out to be quick.
  if (world.OneIn(2)) work.profile.mutable_warm_time()->set_seconds(3600);
  if (world.OneIn(6)) work.release.emplace();
  return work;
}

records::JobRecord& AddJob(Pipeline& pipeline) {
  const int index = static_cast<int>(pipeline.jobs.size());
  records::JobRecord& job = pipeline.jobs.emplace_back();
  job.mutable_job()->set_index(index);
  job.mutable_job()->set_name(absl::StrCat("j", index));
  job.mutable_job()->set_state(v1::JOB_STATE_WAITING);
  return job;
}

}  // namespace

Pipeline Pipeline::Random(World& world, int number) {
  Pipeline pipeline;
  v1::Run& run = *pipeline.run.mutable_run();
  run.set_repository("repo");
  run.set_pipeline("pipeline");
  run.set_commit(absl::StrCat(number));
  if (world.OneIn(3)) run.set_concurrency_group("group");
  pipeline.run.set_cancel_in_progress(world.OneIn(2));
  run.set_attempt(1);
  run.set_event(world.OneIn(2) ? "schedule" : "push");
  run.set_scope(world.OneIn(3) ? "refs/heads/topic" : kProtectedScope);
  if (world.OneIn(8)) run.set_scope("fork:refs/pull/1/head");

  const int builds = 1 + world.Below(3);
  for (int index = 0; index < builds; ++index) {
    records::JobRecord& job = AddJob(pipeline);
    job.mutable_job()->set_allow_failure(world.OneIn(6));
    job.set_fail_fast(world.OneIn(4));
    if (index > 0 && world.OneIn(3)) job.add_needs(world.Below(index));
    pipeline.answers.emplace_back(RandomWork(world, run, job.job().name()));
  }
  for (int left = world.OneIn(3) ? 2 : 0; left > 0; --left) {
    records::JobRecord& job = AddJob(pipeline);
    job.set_group(1);
    job.set_release_group("index");
    job.add_needs(world.Below(builds));
    server::Prepared::ReleaseOnly only;
    only.release.mutable_publish()->set_index("index");
    pipeline.answers.emplace_back(std::move(only));
  }
  RequireApprovals(world, pipeline);
  return pipeline;
}

void Pipeline::AddGrowth(World& world) {
  growth.emplace(world, jobs,
                 [&](const std::string& job) { return RandomWork(world, run.run(), job); });
  jobs = growth->Submitted();
}

}  // namespace buildml::faults
