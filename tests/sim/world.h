// The simulated clock and fleet that a scheduler is put in, and what is measured there.

#ifndef TESTS_SIM_WORLD_H_
#define TESTS_SIM_WORLD_H_

#include <map>
#include <string>
#include <vector>

#include "tests/sim/compile_cache.h"
#include "tests/sim/host.h"

namespace buildml::sim {

// Runs that start before this are left out of the measurements, as every host starts empty.
inline constexpr absl::Duration kWarmUp = absl::Hours(48);

struct Measurements {
  bool operator==(const Measurements&) const = default;
  void Add(const Measurements& other);

  // From a push to the last of its wheels, and to the last of its tests.
  std::vector<absl::Duration> to_wheel;
  std::vector<absl::Duration> to_tested;
  // For each of `to_wheel`, the part in which the chain of jobs that ended last waited for a host.
  std::vector<absl::Duration> queued_to_wheel;
  // How long each attempt that was preempted had run.
  std::vector<absl::Duration> preempted;
  std::vector<absl::Duration> nightly;
  // From ready to placed, for jobs that need one GPU and for those that need more.
  std::vector<absl::Duration> gpu_wait;
  std::vector<absl::Duration> multi_gpu_wait;
  // Each job's time, by the greater of its shares of its host's CPUs and GPUs.
  absl::Duration commit_machine_time;
  absl::Duration nightly_machine_time;
};

// A job on a host.
struct Task {
  JobId job;
  int host = 0;
  // Whatever the scheduler knows it by.
  std::string name;
  Host::Visit visit;
  absl::Time start;
  bool is_helper = false;
  // It is being set up, and goes to the compiler cache next.
  bool will_compile = false;
  bool was_stopped = false;
};

// A scheduler under test. It acts through its World.
class Contender {
 public:
  virtual ~Contender() = default;
  virtual void Submit(int run) = 0;
  virtual void OnEnded(const Task& task) = 0;
  // Called after each of the above, and at NextWake.
  virtual void Advance() = 0;
  virtual absl::Time NextWake() const { return absl::InfiniteFuture(); }
};

class World {
 public:
  // `workload` must outlive it.
  explicit World(const Workload& workload);

  // Plays the whole workload, once. Every job must end.
  Measurements Play(Contender& contender);

  const Workload& workload() const { return workload_; }
  const std::vector<Host>& hosts() const { return hosts_; }
  absl::Time now() const { return now_; }

  void Start(JobId job, int host, const std::string& name = "", bool is_helper = false);
  // Ends a task early, if it has not ended. A job that is already uploading goes on.
  void Stop(const std::string& name);
  // The job has its result, however it came by it.
  void Succeed(JobId job) { ends_[job.run][job.index] = now_; }
  bool Succeeded(JobId job) const { return ends_[job.run][job.index] <= now_; }

 private:
  // Moves on a task whose time has come.
  void Step(Task task, Contender& contender);
  void MeasureTask(const Task& task);
  absl::Duration TimeQueued(const RunModel& run, const std::vector<absl::Time>& ends,
                            int last) const;
  void MeasureRun(const RunModel& run, const std::vector<absl::Time>& ends);

  const Workload& workload_;
  std::vector<Host> hosts_;
  absl::Time now_;
  // By the time at which each ends, or ends its set-up if it `will_compile`.
  std::multimap<absl::Time, Task> tasks_;
  CompileCache compile_cache_;
  // By name, the tasks that wait for units. Their ends are not known yet.
  std::map<std::string, Task> compiling_;
  // By run and job.
  std::vector<std::vector<absl::Time>> ends_;
  // The start of each task that ran to its end: by its job, and by its key for the jobs that shared
  // it or took its result.
  std::map<const JobModel*, absl::Time> own_starts_;
  std::map<std::string, absl::Time> starts_;
  Measurements measured_;
};

}  // namespace buildml::sim

#endif  // TESTS_SIM_WORLD_H_
