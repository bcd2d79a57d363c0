#include "tests/sim/compile_cache.h"

#include <algorithm>
#include <cmath>

namespace buildml::sim {

double CompileCache::Units::Speed() const {
  return 1 + kExtraHostGain * static_cast<double>(tasks.size() - 1);
}

void CompileCache::Units::CatchUp(absl::Time now) {
  if (!tasks.empty()) left = now >= End() ? absl::ZeroDuration() : left - (now - since) * Speed();
  since = now;
}

absl::Duration CompileCache::Join(const std::string& name, const JobModel& job, absl::Time now) {
  const CacheModel& model = job.cache;
  // What a named cache cannot save beyond kNamedCacheHitShare is not compiling, so it stays.
  const double floor = model.floor - kNamedCacheHitShare + kAllHitShare;
  const absl::Duration compiling = job.cold_time * (kAllMissShare - floor);
  const double own_share = model.has_python_cells ? kPerPythonShare : 0;

  std::map<int, Units>& revisions = units_[{model.name, model.toolchain}];
  if (!revisions.contains(model.revision)) {
    double missing = 1;
    for (const auto& [revision, other] : revisions) {
      if (other.left > absl::ZeroDuration()) continue;
      missing =
          std::min(missing, 1 - std::pow(1 - model.churn, std::abs(model.revision - revision)));
    }
    revisions[model.revision] = {.missing = missing, .left = compiling * missing * (1 - own_share)};
  }
  Units& units = revisions.at(model.revision);
  units.CatchUp(now);
  if (units.tasks.empty()) busy_.push_back(&units);
  units.tasks.insert(name);
  return job.cold_time * floor + compiling * units.missing * own_share;
}

void CompileCache::Leave(const std::string& name, absl::Time now) {
  for (Units* const units : busy_) {
    if (!units->tasks.contains(name)) continue;
    units->CatchUp(now);
    units->tasks.erase(name);
  }
  std::erase_if(busy_, [](const Units* units) { return units->tasks.empty(); });
}

absl::Time CompileCache::NextEnd() const {
  absl::Time next = absl::InfiniteFuture();
  for (const Units* units : busy_) next = std::min(next, units->End());
  return next;
}

std::vector<std::string> CompileCache::TakeEnded(absl::Time now) {
  std::vector<std::string> ended;
  for (const Units* units : busy_) {
    if (units->End() <= now) ended.insert(ended.end(), units->tasks.begin(), units->tasks.end());
  }
  for (const std::string& name : ended) Leave(name, now);
  return ended;
}

}  // namespace buildml::sim
