#include "tests/sim/workload.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "tests/sim/random.h"

namespace buildml::sim {
namespace {

using absl::Minutes;
using absl::StrCat;

constexpr double kNoiseSigma = 0.2;
constexpr int kNightlyWheels = 71;
// A nightly build also links and packs a large wheel, which no cache saves.
constexpr double kNightlyFloor = kNamedCacheHitShare + 0.17;
constexpr char kX86[] = "x86_64";
constexpr char kArm[] = "aarch64";

struct Target {
  const char* name;
  const char* arch;
  // What its tests run on. The fleet has no ARM host with a GPU.
  absl::string_view test_gpu;
  int build_minutes;
  int wheel_mib;
};

constexpr std::array<Target, 4> kCommitTargets = {{{"cuda", kX86, "cuda", 90, 500},
                                                   {"rocm", kX86, "rocm", 90, 500},
                                                   {"cuda-arm", kArm, "", 90, 500},
                                                   {"cpu", kX86, "", 15, 100}}};

constexpr std::array<Target, 10> kNightlyTargets = {{{"cuda-a", kX86, "cuda", 180, 900},
                                                     {"cuda-b", kX86, "cuda", 180, 900},
                                                     {"cuda-c", kX86, "cuda", 180, 900},
                                                     {"rocm-a", kX86, "rocm", 240, 1800},
                                                     {"rocm-b", kX86, "rocm", 240, 1800},
                                                     {"cpu-a", kX86, "", 40, 200},
                                                     {"cpu-b", kX86, "", 40, 200},
                                                     {"cpu-arm", kArm, "", 60, 200},
                                                     {"cuda-arm-a", kArm, "", 420, 1800},
                                                     {"cuda-arm-b", kArm, "", 420, 1800}}};

// How many commits so far have touched each part.
struct Revisions {
  int native = 0;
  int rust = 0;
  int base_image = 0;
  int python = 0;
  int tests = 0;
};

Machine Cpus(const char* arch, int cpus) { return {arch, cpus, GiB(4 * cpus)}; }

Machine Tester(const Target& target, int gpus) {
  if (target.test_gpu.empty()) return Cpus(target.arch, 4);
  return {target.arch, 8 * gpus, GiB(64 * gpus), std::string(target.test_gpu), gpus};
}

// Enough for the CPU hosts to be a little over half busy if every job were built, and built cold.
std::vector<HostModel> Hosts(const Shape& shape) {
  std::vector<HostModel> hosts;
  const auto add = [&hosts](int count, const char* name, const Machine& machine) {
    for (int number = 0; number < count; ++number) hosts.push_back({StrCat(name, number), machine});
  };
  add(shape.x86_hosts, "x86-", Cpus(kX86, 64));
  add(4, "arm-", Cpus(kArm, 64));
  add(2, "cuda-", {kX86, 96, GiB(768), "cuda", 8});
  add(1, "rocm-", {kX86, 96, GiB(768), "rocm", 8});
  return hosts;
}

// Gives the job its target's name, and a key of its own `key` and those of the jobs it needs.
int Add(RunModel& run, const Target& target, const std::string& image, JobModel job) {
  job.name = StrCat(job.name, "[", target.name, "]");
  job.image = image;
  job.key = StrCat(job.name, " ", image, " ", job.key);
  for (const int need : job.needs) absl::StrAppend(&job.key, " (", run.jobs[need].key, ")");
  run.jobs.push_back(std::move(job));
  return static_cast<int>(run.jobs.size()) - 1;
}

void AddCommitJobs(RunModel& run, const Target& target, const Revisions& at, const Shape& shape) {
  const auto add = [&](JobModel job) {
    return Add(run, target, StrCat("commit-", target.name, "-", at.base_image), std::move(job));
  };
  const int native = add({.name = "native",
                          .key = StrCat(at.native),
                          .machine = Cpus(target.arch, 32),
                          .cold_time = Minutes(target.build_minutes),
                          .output = MiB(target.wheel_mib),
                          .cache = {StrCat("ccache-", target.name), kNamedCacheHitShare, 0.15,
                                    at.base_image, at.native, true}});
  const int rust =
      add({.name = "rust",
           .key = StrCat(at.rust),
           .machine = Cpus(target.arch, 8),
           .cold_time = Minutes(10),
           .output = MiB(30),
           .cache = {StrCat("cargo-", target.name), 0.2, 0.15, at.base_image, at.rust}});
  const int wheel = add({.name = "wheel",
                         .needs = {native, rust},
                         .key = StrCat(at.python),
                         .machine = Cpus(target.arch, 4),
                         .cold_time = Minutes(3),
                         .output = MiB(target.wheel_mib),
                         .makes_wheel = true});
  const auto test = [&](const std::string& name, int gpus, absl::Duration time) {
    add({name, {wheel}, StrCat(at.tests), Tester(target, gpus), "", time});
  };
  if (target.test_gpu.empty()) return test("test", 0, Minutes(10));
  for (int shard = 0; shard < shape.gpu_tests; ++shard) {
    test(StrCat("test", shard), 1, Minutes(20));
  }
  if (target.test_gpu == "cuda") test("distributed", 8, Minutes(20));
}

// The date is in a nightly's version, so no result of an earlier night is of use.
RunModel Nightly(int day) {
  RunModel run = {.nightly = true, .time = absl::UnixEpoch() + absl::Hours(24 * day + 8)};
  for (int cell = 0; cell < kNightlyWheels; ++cell) {
    const Target& target = kNightlyTargets[cell % kNightlyTargets.size()];
    const auto add = [&](JobModel job) {
      absl::StrAppend(&job.name, cell / kNightlyTargets.size());
      return Add(run, target, StrCat("nightly-", target.name), std::move(job));
    };
    const int build =
        add({.name = "build",
             .key = StrCat(day),
             .machine = Cpus(target.arch, 16),
             .cold_time = Minutes(target.build_minutes),
             .output = MiB(target.wheel_mib),
             .cache = {StrCat("nightly-", target.name), kNightlyFloor, 0.5, 0, day, true, true}});
    const int test = add({"test", {build}, "", Tester(target, 1), "", Minutes(20)});
    add({.name = "upload",
         .needs = {build, test},
         .machine = Cpus(target.arch, 1),
         .cold_time = Minutes(2),
         .has_secret = true});
  }
  return run;
}

}  // namespace

Workload Workload::Of(const std::vector<Commit>& commits, int seed, const Shape& shape) {
  Workload workload = {.hosts = Hosts(shape)};
  Revisions at;
  for (const Commit& commit : commits) {
    at = {at.native + commit.native, at.rust + commit.rust, at.base_image + commit.base_image,
          at.python + commit.python, at.tests + commit.tests};
    RunModel& run = workload.runs.emplace_back();
    run.time = absl::UnixEpoch() + commit.time;
    for (const Target& target : kCommitTargets) AddCommitJobs(run, target, at, shape);
  }
  for (int day = 0; day <= commits.back().time / absl::Hours(24); ++day) {
    workload.runs.push_back(Nightly(day));
  }
  std::stable_sort(workload.runs.begin(), workload.runs.end(),
                   [](const RunModel& a, const RunModel& b) { return a.time < b.time; });
  // Drawn here, so that a job is as lucky under one scheduler as under another.
  Random random(seed, Random::Purpose::kNoise);
  for (RunModel& run : workload.runs) {
    for (JobModel& job : run.jobs) job.cold_time *= random.LogNormal(kNoiseSigma);
  }
  return workload;
}

Workload Workload::WithoutNightlies() const {
  Workload copy = *this;
  std::erase_if(copy.runs, [](const RunModel& run) { return run.nightly; });
  return copy;
}

Workload Workload::WithCompile(int compile_hosts) const {
  Workload copy = *this;
  for (RunModel& run : copy.runs) {
    for (JobModel& job : run.jobs) job.compile_hosts = job.cache.is_native ? compile_hosts : 0;
  }
  return copy;
}

}  // namespace buildml::sim
