#include "tests/sim/world.h"

#include <algorithm>

#include "common/base/status.h"

namespace buildml::sim {
namespace {

bool IsMeasured(const RunModel& run) { return run.time >= absl::UnixEpoch() + kWarmUp; }

}  // namespace

void Measurements::Add(const Measurements& other) {
  for (const auto list : {&Measurements::to_wheel, &Measurements::to_tested, &Measurements::nightly,
                          &Measurements::gpu_wait, &Measurements::multi_gpu_wait}) {
    (this->*list).insert((this->*list).end(), (other.*list).begin(), (other.*list).end());
  }
  commit_machine_time += other.commit_machine_time;
  nightly_machine_time += other.nightly_machine_time;
}

World::World(const Workload& workload) : workload_(workload) {
  for (const HostModel& host : workload.hosts) hosts_.emplace_back(host.machine);
  for (const RunModel& run : workload.runs) {
    ends_.emplace_back(run.jobs.size(), absl::InfiniteFuture());
  }
}

Measurements World::Play(Contender& contender) {
  const std::vector<RunModel>& runs = workload_.runs;
  for (size_t next = 0;; contender.Advance()) {
    const absl::Time push = next < runs.size() ? runs[next].time : absl::InfiniteFuture();
    const absl::Time end = tasks_.empty() ? absl::InfiniteFuture() : tasks_.begin()->first;
    now_ = std::min({push, end, contender.NextWake()});
    if (now_ == absl::InfiniteFuture()) break;
    if (now_ == end) {
      const Task task = std::move(tasks_.extract(tasks_.begin()).mapped());
      hosts_[task.host].End(workload_.job(task.job), task.visit);
      contender.OnEnded(task);
    } else if (now_ == push) {
      contender.Submit(static_cast<int>(next++));
    }
  }
  for (size_t run = 0; run < runs.size(); ++run) MeasureRun(runs[run], ends_[run]);
  return std::move(measured_);
}

void World::Start(JobId job, int host, const std::string& name) {
  const RunModel& run = workload_.runs[job.run];
  const Task task = {job, host, name, hosts_[host].Begin(run, workload_.job(job), now_)};
  tasks_.emplace(now_ + task.visit.total(), task);
  if (IsMeasured(run)) MeasureTask(task);
}

void World::MeasureTask(const Task& task) {
  const RunModel& run = workload_.runs[task.job.run];
  const JobModel& job = workload_.job(task.job);
  const Machine& host = workload_.hosts[task.host].machine;
  const double share = std::max(static_cast<double>(job.machine.cpus) / host.cpus,
                                static_cast<double>(job.machine.gpus) / std::max(host.gpus, 1));
  (run.nightly ? measured_.nightly_machine_time : measured_.commit_machine_time) +=
      task.visit.total() * share;
  if (job.machine.gpus == 0) return;
  absl::Time ready = run.time;
  for (const int need : job.needs) ready = std::max(ready, ends_[task.job.run][need]);
  (job.machine.gpus == 1 ? measured_.gpu_wait : measured_.multi_gpu_wait).push_back(now_ - ready);
}

void World::MeasureRun(const RunModel& run, const std::vector<absl::Time>& ends) {
  const absl::Time end = *std::max_element(ends.begin(), ends.end());
  BUILDML_CHECK(end != absl::InfiniteFuture());
  if (!IsMeasured(run)) return;
  if (run.nightly) return measured_.nightly.push_back(end - run.time);
  absl::Time wheels = run.time;
  for (size_t index = 0; index < ends.size(); ++index) {
    if (run.jobs[index].makes_wheel) wheels = std::max(wheels, ends[index]);
  }
  measured_.to_wheel.push_back(wheels - run.time);
  measured_.to_tested.push_back(end - run.time);
}

}  // namespace buildml::sim
