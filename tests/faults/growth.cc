#include "tests/faults/growth.h"

#include <set>
#include <utility>

#include "common/api/terms.h"

namespace buildml::faults {
namespace {

using server::records::JobRecord;

constexpr int kMostCells = 3;

std::string CellName(const std::string& job, int number) {
  return absl::StrCat(job, "[n=", number, "]");
}

std::map<std::string, int> StoredSizes(const server::Run& run) {
  std::map<std::string, int> sizes;
  for (int index = 0; index < run.size(); ++index) {
    const JobRecord& job = run.job(index);
    if (!job.matrix().empty()) sizes[job.job().name()] = std::stoi(job.matrix());
  }
  return sizes;
}

// The jobs that count, each with those that it needs, as one line.
std::string Outline(const std::vector<int>& order,
                    const std::function<const JobRecord&(int)>& job) {
  std::string outline;
  for (const int index : order) {
    if (job(index).job().replaced()) continue;
    std::set<std::string> needs;
    for (const int need : job(index).needs()) {
      const v1::Job& needed = job(need).job();
      if (!(needed.replaced() && job(index).job().placeholder())) needs.insert(needed.name());
    }
    absl::StrAppend(&outline, job(index).job().name(), ":");
    for (const std::string& need : needs) absl::StrAppend(&outline, " ", need);
    outline += "; ";
  }
  return outline;
}

}  // namespace

Growth::Growth(World& world, Jobs own,
               const std::function<server::Prepared::Answer(const std::string&)>& work)
    : own_(std::move(own)),
      fail_fast_(world.OneIn(4)),
      last_always_runs_(world.OneIn(2)),
      max_parallel_(world.Below(3)) {
  if (world.OneIn(2)) release_pattern_ = world.OneIn(2) ? "index" : "in*";
  for (const char* job : {"pick", "last"}) answers_.emplace(job, work(job));
  server::Prepared::ReleaseOnly publish;
  publish.release.mutable_publish()->set_index("index");
  for (int number = 0; number < kMostCells; ++number) {
    for (const char* job : {"build", "docs", "test"}) {
      answers_.emplace(CellName(job, number), work(CellName(job, number)));
    }
    answers_.emplace(CellName("release", number), publish);
  }
}

Growth::Jobs Growth::JobsWith(const Sizes& sizes) const {
  Jobs jobs = own_;
  int group = 1000;
  const auto add = [&](const std::string& name, const std::vector<int>& needs) -> JobRecord& {
    JobRecord& job = jobs.emplace_back();
    job.mutable_job()->set_index(static_cast<int>(jobs.size()) - 1);
    job.mutable_job()->set_name(name);
    job.mutable_job()->set_state(v1::JOB_STATE_WAITING);
    job.mutable_needs()->Assign(needs.begin(), needs.end());
    job.set_group(group);
    return job;
  };
  // Adds a job with the matrix of `leader`, and returns the indices of its cells or placeholder.
  const auto add_matrix = [&](const std::string& name, const std::string& leader, int awaited,
                              const std::function<std::vector<int>(int)>& needs) {
    ++group;
    const bool is_known = sizes.contains(leader);
    std::vector<int> indices;
    for (int number = 0; number < (is_known ? sizes.at(leader) : 1); ++number) {
      JobRecord& job = is_known ? add(CellName(name, number), needs(number)) : add(name, {awaited});
      job.mutable_job()->set_placeholder(!is_known);
      job.set_fail_fast(fail_fast_);
      if (name == "build" && is_known) job.set_max_parallel(max_parallel_);
      if (name == "release") job.set_release_group(is_known ? "index" : release_pattern_);
      indices.push_back(job.job().index());
    }
    return indices;
  };
  add("pick", {});
  const std::vector<int> build =
      add_matrix("build", "build", pick(), [this](int) { return std::vector{pick()}; });
  std::vector<int> last = add_matrix("docs", "docs", 0, [&build](int) {
    std::vector<int> needs = build;
    needs.push_back(0);
    return needs;
  });
  if (jobs.back().job().placeholder()) {
    jobs.back().mutable_optional_needs()->Assign(build.begin(), build.end());
  }
  const std::vector<int> tests = add_matrix(
      "test", "build", build[0], [&build](int number) { return std::vector{build[number]}; });
  if (!release_pattern_.empty()) {
    add_matrix("release", "build", build[0],
               [&tests](int number) { return std::vector{tests[number]}; });
  }
  last.insert(last.end(), tests.begin(), tests.end());
  ++group;
  add("last", last).set_checks_status(last_always_runs_);
  jobs.back().set_outlives_cancel(last_always_runs_);
  return jobs;
}

int Growth::SizeFor(const server::Run& run, const std::string& placeholder) const {
  const int64_t execution = run.job(placeholder == "build" ? pick() : 0).job().execution_id();
  return execution % 10 == 9 ? 0 : 1 + static_cast<int>(execution % kMostCells);
}

server::Prepared::Answer Growth::Prepare(const server::Run& run, int index) const {
  const v1::Job& job = run.job(index).job();
  if (!job.placeholder()) return answers_.at(job.name());
  const int size = SizeFor(run, job.name());
  if (size == 0) return server::Prepared::Refused{"the matrix has 0 cells"};
  Sizes sizes = StoredSizes(run);
  sizes[job.name()] = size;
  return server::Prepared::Grown{
      .matrix = absl::StrCat(size), .jobs = JobsWith(sizes), .run_attempt = run.run().attempt()};
}

void Growth::Check(World& world, const server::Run& run) const {
  const int64_t id = run.run().id();
  const Sizes sizes = StoredSizes(run);
  for (const auto& [name, size] : sizes) {
    world.Expect(size == SizeFor(run, name), "run ", id, " has the cells of an old matrix of ",
                 name);
  }
  const Jobs written = JobsWith(sizes);
  const auto written_job = [&written](int index) -> const JobRecord& { return written[index]; };
  const std::string expected =
      Outline(server::PipelineOrder(static_cast<int>(written.size()), written_job), written_job);
  const std::string found =
      Outline(run.order(), [&run](int index) -> const JobRecord& { return run.job(index); });
  world.Expect(found == expected && run.run().counts().total() == std::ssize(written), "run ", id,
               " has the jobs ", found, "where its matrices give ", expected);
  bool awaits_release_cells = false;
  bool publishes = false;
  // A rejection under `allow_failure` skips the jobs after it in a run that succeeds.
  bool follows_rejection = false;
  for (const int index : run.order()) {
    const JobRecord& record = run.job(index);
    const v1::Job& job = record.job();
    if (job.replaced()) continue;
    awaits_release_cells |= job.placeholder() && !record.release_group().empty();
    publishes |= record.releasing() && !record.release_group().empty();
    follows_rejection |= job.failure() == v1::FAILURE_KIND_REJECTED;
    const bool lacks_cells =
        job.placeholder() && !(follows_rejection && job.state() == v1::JOB_STATE_SKIPPED);
    world.Expect(!lacks_cells || run.run().state() != v1::RUN_STATE_SUCCEEDED, "run ", id,
                 " succeeded without the cells of ", job.name());
    if (!Has(index) || job.execution_id() == 0) continue;
    for (const int need : record.needs()) {
      world.Expect(
          record.checks_status() ? HasEnded(run.state(need)) : server::Passed(run.job(need).job()),
          job.name(), " of run ", id, " ran ahead of its needs");
    }
  }
  world.Expect(!publishes || !awaits_release_cells, "run ", id,
               " publishes without the cells that are yet to be computed");
}

}  // namespace buildml::faults
