#include "tests/faults/flow.h"

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "common/api/terms.h"
#include "common/pipeline/selector.h"
#include "server/storage/db/state.h"

namespace buildml::faults {
namespace {

// Adds a job after `need`, and returns its index.
int AddJobAfter(Pipeline& pipeline, int need, server::Prepared::Answer answer) {
  const int index = static_cast<int>(pipeline.jobs.size());
  records::JobRecord& job = pipeline.jobs.emplace_back();
  job.mutable_job()->set_index(index);
  job.mutable_job()->set_name(absl::StrCat("f", index));
  job.mutable_job()->set_state(v1::JOB_STATE_WAITING);
  job.set_group(100 + index);
  job.add_needs(need);
  pipeline.answers.push_back(std::move(answer));
  return index;
}

void CheckJobsBefore(World& world, const server::Run& run, int index) {
  std::vector<int> unseen = {index};
  while (!unseen.empty()) {
    const int next = unseen.back();
    unseen.pop_back();
    for (const int need : run.job(next).needs()) {
      const v1::Job& before = run.job(need).job();
      const bool is_fault = !server::Passed(before) && before.state() != v1::JOB_STATE_SKIPPED;
      world.Expect(HasEnded(before.state()) && (!is_fault || run.job(index).checks_status()),
                   run.job(index).job().name(), " of run ", Raw(run.id()), " runs although ",
                   before.name(), " is ", EnumWord(before.state()));
      unseen.push_back(need);
    }
  }
}

}  // namespace

void AddFlow(World& world, Pipeline& pipeline) {
  std::vector<int> builds;
  for (int index = 0; index < std::ssize(pipeline.answers); ++index) {
    if (std::holds_alternative<server::Prepared::Work>(pipeline.answers[index])) {
      builds.push_back(index);
    }
  }
  if (builds.empty()) return;
  const auto any_job = [&] { return world.Below(pipeline.jobs.size()); };
  const auto any_work = [&] { return pipeline.answers[builds[world.Below(builds.size())]]; };
  if (world.OneIn(3)) {
    const int most = 1 + world.Below(2);
    for (const int index : builds) {
      pipeline.jobs[index].mutable_job()->set_name(absl::StrCat("cell[", index, "]"));
      pipeline.jobs[index].set_max_parallel(most);
    }
  }
  if (world.OneIn(4)) {
    const int skipped = AddJobAfter(pipeline, any_job(), server::Prepared::Skipped{});
    const int index = AddJobAfter(pipeline, skipped, any_work());
    pipeline.jobs[index].add_optional_needs(skipped);
  }
  if (world.OneIn(3)) {
    const int need = any_job();
    const int index = AddJobAfter(pipeline, need, any_work());
    pipeline.jobs[index].set_checks_status(true);
    pipeline.jobs[index].set_outlives_cancel(!world.OneIn(3));
    if (world.OneIn(2)) AddJobAfter(pipeline, index, any_work());
  }
  if (world.OneIn(2)) return;
  for (records::JobRecord& job : pipeline.jobs) {
    if (world.OneIn(2)) continue;
    job.mutable_concurrency()->set_group(world.OneIn(3) ? "one" : "other");
    job.mutable_concurrency()->set_cancel_in_progress(world.OneIn(4));
  }
}

void CheckFlow(World& world, const server::Changes& changes, server::Database& database) {
  const auto runs = [](const server::ChangedJob& change) {
    return change.record.job().state() == v1::JOB_STATE_RUNNING;
  };
  if (absl::c_none_of(changes.jobs, runs)) return;
  const absl::StatusOr<server::StoredState> live = server::LoadLiveState(database);
  BUILDML_CHECK(live.ok());
  // By scope and concurrency group, the builds and releases that are under way.
  std::map<std::string, std::set<std::string>> in_group;
  for (const server::Run& run : live->runs) {
    std::map<std::string, int> own_builds;
    for (int index = 0; index < run.size(); ++index) {
      if (run.state(index) != v1::JOB_STATE_RUNNING) continue;
      CheckJobsBefore(world, run, index);
      const records::JobRecord& record = run.job(index);
      const v1::Job& job = record.job();
      if (record.max_parallel() > 0 && !job.shared() && !job.cached()) {
        world.Expect(++own_builds[pipeline::PlainName(job.name())] <= record.max_parallel(), "run ",
                     Raw(run.id()), " is past its max_parallel");
      }
      if (!record.has_concurrency()) continue;
      std::set<std::string>& work =
          in_group[absl::StrCat(run.run().scope(), " ", record.concurrency().group())];
      work.insert(record.releasing() ? absl::StrCat("release ", Raw(run.id()), " ",
                                                    job.execution_id() == 0 ? -1 : index)
                                     : absl::StrCat("build ", job.execution_id()));
      world.Expect(work.size() == 1, job.name(), " of run ", Raw(run.id()),
                   " runs beside another job of its concurrency group");
    }
  }
}

}  // namespace buildml::faults
