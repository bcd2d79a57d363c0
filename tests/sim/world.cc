#include "tests/sim/world.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"

namespace buildml::sim {
namespace {

constexpr absl::Duration kStopTime = absl::Seconds(10);

bool IsMeasured(const RunModel& run) { return run.time >= absl::UnixEpoch() + kWarmUp; }

}  // namespace

void Measurements::Add(const Measurements& other) {
  for (const auto list : {&Measurements::to_wheel, &Measurements::to_tested, &Measurements::nightly,
                          &Measurements::queued_to_wheel, &Measurements::preempted,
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
    now_ = std::min({push, end, compile_cache_.NextEnd(), contender.NextWake()});
    if (now_ == absl::InfiniteFuture()) break;
    for (const std::string& name : compile_cache_.TakeEnded(now_)) {
      Task task = std::move(compiling_.extract(name).mapped());
      const absl::Duration rest = task.visit.script + task.visit.upload;
      task.visit.script += now_ - task.start - task.visit.setup;
      tasks_.emplace(now_ + rest, std::move(task));
    }
    if (now_ == end) {
      Step(std::move(tasks_.extract(tasks_.begin()).mapped()), contender);
    } else if (now_ == push) {
      contender.Submit(static_cast<int>(next++));
    }
  }
  for (size_t run = 0; run < runs.size(); ++run) MeasureRun(runs[run], ends_[run]);
  return std::move(measured_);
}

void World::Start(JobId job, int host, const std::string& name, bool is_helper) {
  const JobModel& model = workload_.job(job);
  Task task = {.job = job,
               .host = host,
               .name = name,
               .visit = hosts_[host].Begin(workload_.runs[job.run], model, now_),
               .start = now_,
               .is_helper = is_helper,
               .will_compile = model.compile_hosts > 0};
  if (is_helper) task.visit.upload = absl::ZeroDuration();
  tasks_.emplace(now_ + (task.will_compile ? task.visit.setup : task.visit.total()), task);
}

void World::Stop(const std::string& name) {
  Task task;
  if (const auto compiling = compiling_.extract(name)) {
    compile_cache_.Leave(name, now_);
    task = compiling.mapped();
  } else {
    const auto found = std::ranges::find_if(
        tasks_, [&name](const auto& entry) { return entry.second.name == name; });
    if (found == tasks_.end() || found->second.was_stopped) return;
    if (!found->second.is_helper && !found->second.will_compile &&
        found->first - found->second.visit.upload <= now_) {
      return;
    }
    task = tasks_.extract(found).mapped();
  }
  task.will_compile = false;
  task.was_stopped = true;
  tasks_.emplace(now_ + kStopTime, std::move(task));
}

void World::Step(Task task, Contender& contender) {
  const JobModel& job = workload_.job(task.job);
  if (std::exchange(task.will_compile, false)) {
    task.visit.script = compile_cache_.Join(task.name, job, now_);
    compiling_[task.name] = task;
    return;
  }
  const bool is_done = !task.is_helper && !task.was_stopped;
  hosts_[task.host].End(job, task.visit, is_done);
  if (is_done) {
    own_starts_[&job] = task.start;
    starts_.try_emplace(job.key, task.start);
  }
  if (IsMeasured(workload_.runs[task.job.run])) MeasureTask(task);
  contender.OnEnded(task);
}

void World::MeasureTask(const Task& task) {
  const RunModel& run = workload_.runs[task.job.run];
  const JobModel& job = workload_.job(task.job);
  const Machine& host = workload_.hosts[task.host].machine;
  const double share = std::max(static_cast<double>(job.machine.cpus) / host.cpus,
                                static_cast<double>(job.machine.gpus) / std::max(host.gpus, 1));
  (run.nightly ? measured_.nightly_machine_time : measured_.commit_machine_time) +=
      (now_ - task.start) * share;
  if (task.is_helper) return;
  if (task.was_stopped) return measured_.preempted.push_back(now_ - task.start);
  if (job.machine.gpus == 0) return;
  absl::Time ready = run.time;
  for (const int need : job.needs) ready = std::max(ready, ends_[task.job.run][need]);
  (job.machine.gpus == 1 ? measured_.gpu_wait : measured_.multi_gpu_wait)
      .push_back(task.start - ready);
}

// The time that the job `last` of the run, and the chain of needs that held it up, spent with no
// host.
absl::Duration World::TimeQueued(const RunModel& run, const std::vector<absl::Time>& ends,
                                 int last) const {
  const JobModel& job = run.jobs[last];
  absl::Time ready = run.time;
  absl::Duration before;
  if (!job.needs.empty()) {
    const int need = std::ranges::max(job.needs, {}, [&ends](int index) { return ends[index]; });
    ready = ends[need];
    before = TimeQueued(run, ends, need);
  }
  const auto own = own_starts_.find(&job);
  const absl::Time start = own == own_starts_.end() ? starts_.at(job.key) : own->second;
  return before + (std::clamp(start, ready, ends[last]) - ready);
}

void World::MeasureRun(const RunModel& run, const std::vector<absl::Time>& ends) {
  const absl::Time end = *std::max_element(ends.begin(), ends.end());
  BUILDML_CHECK(end != absl::InfiniteFuture());
  if (!IsMeasured(run)) return;
  if (run.nightly) return measured_.nightly.push_back(end - run.time);
  int last = -1;
  for (int index = 0; index < std::ssize(ends); ++index) {
    if (run.jobs[index].makes_wheel && (last < 0 || ends[index] > ends[last])) last = index;
  }
  measured_.to_wheel.push_back(ends[last] - run.time);
  measured_.queued_to_wheel.push_back(TimeQueued(run, ends, last));
  measured_.to_tested.push_back(end - run.time);
}

}  // namespace buildml::sim
