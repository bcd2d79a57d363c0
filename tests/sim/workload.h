// The assumed fleet and pipelines. docs/simulations.md states the same figures.

#ifndef TESTS_SIM_WORKLOAD_H_
#define TESTS_SIM_WORKLOAD_H_

#include <string>
#include <vector>

#include "common/base/units.h"
#include "tests/sim/commits.h"

namespace buildml::sim {

// What a host has, or a job needs.
struct Machine {
  std::string arch;
  int cpus = 0;
  Bytes memory;
  std::string gpu_kind;
  int gpus = 0;
};

struct HostModel {
  std::string name;
  Machine machine;
};

// A native build on a host whose own ccache has every unit, as a share of a build with no cache.
inline constexpr double kNamedCacheHitShare = 0.08;

// How a job's named cache speeds it up.
struct CacheModel {
  // Empty: the job has none.
  std::string name;
  // The part of the cold time that no cache saves.
  double floor = 1;
  // The part of a copy that each new revision of the source makes useless.
  double churn = 0;
  // A copy made for another toolchain is of no use.
  int toolchain = 0;
  int revision = 0;
  // It is for C++ and GPU code, so `compile` can take its place.
  bool is_native = false;
  // The jobs that use it are cells for different Pythons.
  bool has_python_cells = false;
};

struct JobModel {
  std::string name;
  std::vector<int> needs;
  // Equal for equal inputs. It also names the job's output.
  std::string key;
  Machine machine;
  std::string image;
  // With its noise.
  absl::Duration cold_time;
  Bytes output;
  CacheModel cache;
  bool makes_wheel = false;
  // `compile.hosts`, for a job that has it in place of its named cache. Otherwise zero.
  int compile_hosts = 0;
  // It uploads with a secret, and so is never preempted.
  bool has_secret = false;
};

struct RunModel {
  bool nightly = false;
  absl::Time time;
  std::vector<JobModel> jobs;
};

struct JobId {
  int run = 0;
  int index = 0;
};

// The sizes that a comparison may vary.
struct Shape {
  // The x86 hosts without GPUs.
  int x86_hosts = 8;
  // The tests on one GPU that a push has for each of CUDA and ROCm.
  int gpu_tests = 4;
};

struct Workload {
  // A run for each commit, and a nightly for each day that the commits span.
  static Workload Of(const std::vector<Commit>& commits, int seed, const Shape& shape = {});
  // A copy that has only the pushes. No way of sharing the fleet can serve those much better.
  Workload WithoutNightlies() const;
  // A copy whose native builds have `compile: {hosts: N}`.
  Workload WithCompile(int compile_hosts) const;
  const JobModel& job(JobId id) const { return runs[id.run].jobs[id.index]; }

  std::vector<HostModel> hosts;
  // In order of time, from the Unix epoch.
  std::vector<RunModel> runs;
};

}  // namespace buildml::sim

#endif  // TESTS_SIM_WORKLOAD_H_
