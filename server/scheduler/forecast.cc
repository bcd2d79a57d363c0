#include "server/scheduler/forecast.h"

#include <algorithm>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/scheduler/history.h"

namespace buildml::server {
namespace {

// These figures are assumed where history has none. They only have to rank hosts sensibly.
constexpr absl::Duration kPullTime = absl::Minutes(1);
constexpr absl::Duration kFetchTime = absl::Seconds(20);
constexpr absl::Duration kLeastColdPenalty = absl::Seconds(1);
constexpr absl::Duration kUnknownColdPenalty = absl::Minutes(2);
constexpr Bytes kDownloadPerSecond = MiB(100);

bool HasFreeCopy(const Agent& agent, const std::string& cache, absl::Time ending_by) {
  const auto copies = agent.inventory.caches.find(cache);
  if (copies == agent.inventory.caches.end()) return false;
  return copies->second > absl::c_count_if(agent.allocations, [&](const auto& entry) {
           return entry.second.expected_end > ending_by &&
                  absl::c_linear_search(entry.second.caches, cache);
         });
}

// Whether the host has the bake job's builder cache, in the job's scope or the protected one. It
// need not be idle: unlike a named cache, a builder serves any number of jobs at once.
bool HasWarmBuilder(const v1::JobSpec& spec, const IndexedInventory& inventory) {
  const std::string& name = spec.bake().builder_cache();
  return inventory.caches.contains(CacheName(spec.repository(), spec.scope(), name)) ||
         inventory.caches.contains(CacheName(spec.repository(), kProtectedScope, name));
}

int64_t Freshness(const v1::JobSpec& spec, const IndexedInventory& inventory) {
  int64_t latest = 0;
  for (const auto& [name, path] : spec.caches()) {
    for (const std::string& scope : {spec.scope(), std::string(kProtectedScope)}) {
      const auto found = inventory.cache_last_used.find(CacheName(spec.repository(), scope, name));
      if (found != inventory.cache_last_used.end()) latest = std::max(latest, found->second);
    }
  }
  return latest;
}

}  // namespace

std::vector<std::string> CachesOf(const v1::JobSpec& spec) {
  std::vector<std::string> names;
  for (const auto& [name, path] : spec.caches()) {
    names.push_back(CacheName(spec.repository(), spec.scope(), name));
  }
  return names;
}

std::vector<std::string> ImageAndCachesOf(const v1::JobSpec& spec) {
  std::set<std::string> names = {spec.image().digest()};
  for (const std::string& scope : {spec.scope(), std::string(kProtectedScope)}) {
    if (spec.has_bake()) {
      names.insert(CacheName(spec.repository(), scope, spec.bake().builder_cache()));
    }
    for (const auto& [name, path] : spec.caches()) {
      names.insert(CacheName(spec.repository(), scope, name));
    }
  }
  names.erase("");
  return {names.begin(), names.end()};
}

Forecast Forecast::Of(const Execution& execution, const Agent& agent, absl::Time ending_by) {
  const v1::JobSpec& spec = execution.spec();
  const records::Profile& profile = execution.record.profile();
  const IndexedInventory& inventory = agent.inventory;
  Forecast forecast;
  forecast.warm = absl::c_all_of(spec.caches(), [&](const auto& cache) {
    return HasFreeCopy(agent, CacheName(spec.repository(), spec.scope(), cache.first), ending_by) ||
           HasFreeCopy(agent, CacheName(spec.repository(), kProtectedScope, cache.first),
                       ending_by);
  });
  if (spec.has_bake()) forecast.warm = HasWarmBuilder(spec, inventory);
  if (forecast.warm) forecast.freshness = Freshness(spec, inventory);
  const std::optional<absl::Duration> run_time = LearnedRunTime(profile, forecast.warm);
  forecast.learned = run_time.has_value();
  forecast.time = run_time.value_or(kUnknownRunTime);
  if (!forecast.warm) {
    const bool both_known = profile.has_warm_time() && profile.has_cold_time();
    forecast.time = std::max(forecast.time, LearnedRunTime(profile, true).value_or(forecast.time));
    forecast.time += both_known ? kLeastColdPenalty : kUnknownColdPenalty;
  }

  forecast.has_image =
      spec.image().digest().empty() || inventory.images.contains(spec.image().digest());
  if (!forecast.has_image) {
    forecast.time += profile.has_pull_time() ? FromProto(profile.pull_time()) : kPullTime;
  }
  forecast.has_source = absl::c_all_of(spec.checkouts(), [&inventory](const v1::Checkout& c) {
    return inventory.mirrors.contains(c.mirror());
  });
  if (!forecast.has_source) forecast.time += kFetchTime;
  for (const v1::File& input : spec.inputs()) {
    if (inventory.blobs.contains(input.sha256())) continue;
    forecast.has_inputs = false;
    forecast.time += absl::Milliseconds(1) + absl::Seconds(1) * static_cast<double>(input.size()) /
                                                 static_cast<double>(kDownloadPerSecond.count());
  }
  return forecast;
}

std::string Forecast::DescribeInventory(const v1::JobSpec& spec) const {
  std::vector<std::string> items;
  if (has_image && spec.has_image()) items.emplace_back("the image");
  if (warm && !spec.caches().empty()) items.emplace_back("the caches");
  if (warm && spec.has_bake()) items.emplace_back("a warm builder");
  if (has_source && !spec.checkouts().empty()) items.emplace_back("the git mirror");
  if (has_inputs && !spec.inputs().empty()) items.emplace_back("the inputs");
  if (items.size() < 2) return items.empty() ? "" : items.front();
  return absl::StrJoin(items.begin(), items.end() - 1, ", ") + " and " + items.back();
}

Timeline::Timeline(const Agent& agent, absl::Time now)
    : host_(&agent.host()), now_(now), available_(agent.available) {
  for (const auto& [id, allocation] : agent.allocations) {
    endings_.emplace(allocation.expected_end, Ending{&allocation.grant, allocation.end_is_learned});
  }
}

std::optional<Timeline::Slot> Timeline::Earliest(const Granter& grant) const {
  Slot slot = {.start = now_, .spare = available_};
  for (auto ending = endings_.begin();; ++ending) {
    if (std::optional<v1::Grant> granted = grant(slot.spare, slot.start)) {
      slot.grant = *std::move(granted);
      slot.spare.Take(slot.grant);
      return slot;
    }
    if (ending == endings_.end()) return std::nullopt;
    // An overdue attempt could end at any moment, so it counts as ending now.
    slot.start = std::max(now_, ending->first);
    slot.learned = slot.learned && ending->second.learned;
    slot.spare.Give(*ending->second.grant, *host_);
  }
}

void Timeline::Book(const Slot& slot, absl::Duration time) {
  now_ = slot.start;
  while (!endings_.empty() && endings_.begin()->first <= now_) {
    available_.Give(*endings_.begin()->second.grant, *host_);
    endings_.erase(endings_.begin());
  }
  available_.Take(slot.grant);
  endings_.emplace(now_ + time, Ending{&booked_.emplace_back(slot.grant), false});
}

}  // namespace buildml::server
