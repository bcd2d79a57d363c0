#include "tests/sim/host.h"

#include <algorithm>
#include <cmath>

#include "common/base/status.h"

namespace buildml::sim {
namespace {

constexpr absl::Duration kStartTime = absl::Seconds(10);
constexpr absl::Duration kPullTime = absl::Minutes(3);
constexpr absl::Duration kCloneTime = absl::Minutes(1);
constexpr size_t kBlobsKept = 32;

absl::Duration TransferTime(Bytes size) {
  return absl::Seconds(1) * size.count() / MiB(100).count();
}

// The part of its cold time that a job takes with this copy.
double Slowness(const CacheModel& wanted, const Host::CacheCopy& copy) {
  if (!copy.filled || copy.content.toolchain != wanted.toolchain) return 1;
  const double useful =
      std::pow(1 - wanted.churn, std::abs(wanted.revision - copy.content.revision));
  return 1 - (1 - wanted.floor) * useful;
}

}  // namespace

bool Host::HasRoom(const Machine& need) const {
  return need.arch == free_.arch && need.cpus <= free_.cpus && need.memory <= free_.memory &&
         (need.gpus == 0 || (need.gpu_kind == free_.gpu_kind && need.gpus <= free_.gpus));
}

Host::Visit Host::Begin(const RunModel& run, const JobModel& job, absl::Time now) {
  BUILDML_CHECK(HasRoom(job.machine));
  Occupy(job.machine, 1);
  Visit visit = {.setup = kStartTime, .script = job.cold_time, .upload = TransferTime(job.output)};
  const absl::Time pulled = images_.try_emplace(job.image, now + kPullTime).first->second;
  visit.setup += std::max(pulled, now) - now;
  if (mirrors_.insert(RepositoryOf(run)).second) visit.setup += kCloneTime;
  for (const int need : job.needs) {
    const JobModel& input = run.jobs[need];
    if (input.output > Bytes() && !UseBlob(input.key)) visit.setup += TransferTime(input.output);
  }
  if (!job.cache.name.empty() && job.compile_hosts == 0) {
    visit.cache = &TakeCache(job.cache);
    visit.script *= Slowness(job.cache, *visit.cache);
  }
  return visit;
}

void Host::End(const JobModel& job, const Visit& visit, bool is_done) {
  Occupy(job.machine, -1);
  if (job.output > Bytes() && is_done) UseBlob(job.key);
  if (visit.cache == nullptr) return;
  visit.cache->in_use = false;
  if (!is_done) return;
  caches_.remove_if([&visit](const CacheCopy& copy) { return &copy == visit.cache; });
  caches_.push_front({.content = job.cache, .filled = true});
}

void Host::Occupy(const Machine& need, int sign) {
  free_.cpus -= sign * need.cpus;
  free_.memory -= Bytes(sign * need.memory.count());
  free_.gpus -= sign * need.gpus;
}

Host::CacheCopy& Host::TakeCache(const CacheModel& wanted) {
  auto copy = std::find_if(caches_.begin(), caches_.end(), [&wanted](const CacheCopy& held) {
    return held.content.name == wanted.name && !held.in_use;
  });
  if (copy == caches_.end()) copy = caches_.insert(caches_.end(), {.content = wanted});
  copy->in_use = true;
  return *copy;
}

bool Host::UseBlob(const std::string& name) {
  const bool had = std::erase(blobs_, name) != 0;
  blobs_.push_back(name);
  if (blobs_.size() > kBlobsKept) blobs_.pop_front();
  return had;
}

}  // namespace buildml::sim
