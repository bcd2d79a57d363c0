#include "server/scheduler/host_groups.h"

#include <utility>

#include "absl/algorithm/container.h"

namespace buildml::server {
namespace {

// How many more kinds without a host are remembered than there are kinds with one.
constexpr size_t kSpareKinds = 64;

// Whether a member can answer for the cohort. An ephemeral agent that has just been given its job
// cannot, and leaves with the next version of the fleet.
bool IsServing(const Cohort* cohort) { return cohort != nullptr && cohort->sample().InService(); }

}  // namespace

bool HostGroup::HasRoomFor(const JobSize& size) const {
  const FreeIndex::Amounts wanted = {size.amounts[JobSize::kCpus], size.amounts[JobSize::kMemory],
                                     size.amounts[JobSize::kDisk], size.amounts[JobSize::kDevices]};
  return absl::c_any_of(cohorts, [&wanted](const Cohort* cohort) {
    return !cohort->free_index().Visit(wanted, [](const Agent&) { return false; }) &&
           cohort->MayAdmit(wanted);
  });
}

void HostGroups::Sync(absl::Time now) {
  if (std::exchange(fleet_version_, fleet_.version()) == fleet_.version()) return;
  for (auto& [id, kind] : kinds_) kind.cohort = nullptr;
  size_t present = 0;
  for (const auto& [key, cohort] : fleet_.cohorts()) {
    if (!IsServing(&cohort)) continue;
    const auto [entry, is_new] = kind_ids_.try_emplace(key);
    if (is_new) entry->second = ++last_kind_;
    kinds_[entry->second].cohort = &cohort;
    ++present;
  }
  for (auto& [key, group] : groups_) FindCohorts(group, now);
  if (kinds_.size() > 2 * present + kSpareKinds) ForgetAbsentKinds(now);
  for (auto& [id, kind] : kinds_) {
    if (kind.cohort == nullptr) continue;
    for (auto next = need_queues_.upper_bound(std::exchange(kind.compared, last_serial_));
         next != need_queues_.end(); ++next) {
      NeedQueue& need_queue = *next->second;
      HostGroup::Key added;
      if (!Compare(id, need_queue.need, added)) continue;
      HostGroup::Key key = *need_queue.group->key;
      key.kinds.merge(added.kinds);
      Move(need_queue, std::move(key), now);
    }
  }
}

void HostGroups::Add(NeedQueue& need_queue, absl::Time now) {
  Sync(now);
  need_queue.serial = ++last_serial_;
  need_queues_[need_queue.serial] = &need_queue;
  HostGroup::Key key = {.local_image = need_queue.need.local_image,
                        .wants_devices = need_queue.need.wants_devices()};
  for (auto& [id, kind] : kinds_) {
    if (!IsServing(kind.cohort) || kind.compared != last_serial_ - 1) continue;
    kind.compared = last_serial_;
    Compare(id, need_queue.need, key);
  }
  Move(need_queue, std::move(key), now);
}

void HostGroups::Remove(const NeedQueue& need_queue) {
  --need_queue.group->need_queues;
  need_queues_.erase(need_queue.serial);
}

void HostGroups::SetUnsuited(NeedQueue& need_queue, bool unsuited, absl::Time now) {
  if (need_queue.group->key->unsuited == unsuited) return;
  HostGroup::Key key = *need_queue.group->key;
  key.unsuited = unsuited;
  Move(need_queue, std::move(key), now);
}

void HostGroups::Tidy() {
  std::erase_if(groups_, [](const auto& entry) { return entry.second.need_queues == 0; });
}

bool HostGroups::Compare(int64_t kind, const HostRequirements& need, HostGroup::Key& key) const {
  const Cohort& cohort = *kinds_.at(kind).cohort;
  if (!WhyUnfit(need, cohort.offer()).empty() || !cohort.sample().WhyOutOfService(need).empty()) {
    return false;
  }
  key.kinds[kind] =
      need.wants_devices() &&
      DriverFitOf(cohort.offer(), need.requirements.accelerator()) == DriverFit::kDoubtful;
  return true;
}

void HostGroups::ForgetAbsentKinds(absl::Time now) {
  std::erase_if(kinds_, [](const auto& entry) { return entry.second.cohort == nullptr; });
  std::erase_if(kind_ids_, [this](const auto& entry) { return !kinds_.contains(entry.second); });
  const auto is_forgotten = [this](const auto& entry) { return !kinds_.contains(entry.first); };
  for (const auto& [serial, need_queue] : need_queues_) {
    HostGroup::Key key = *need_queue->group->key;
    if (std::erase_if(key.kinds, is_forgotten) > 0) Move(*need_queue, std::move(key), now);
  }
}

void HostGroups::FindCohorts(HostGroup& group, absl::Time now) {
  const bool had_cohorts = !group.cohorts.empty();
  group.cohorts.clear();
  for (const auto& [id, is_doubtful] : group.key->kinds) {
    const auto kind = kinds_.find(id);
    if (kind != kinds_.end() && kind->second.cohort != nullptr) {
      group.cohorts.push_back(kind->second.cohort);
    }
  }
  if (had_cohorts && group.cohorts.empty()) group.deserted = now;
}

void HostGroups::Move(NeedQueue& need_queue, HostGroup::Key key, absl::Time now) {
  const auto [entry, is_new] = groups_.try_emplace(std::move(key), settings_, usage_);
  HostGroup& group = entry->second;
  if (is_new) {
    group.key = &entry->first;
    group.ranking.Age(now);
    FindCohorts(group, now);
  }
  ++group.need_queues;
  HostGroup* const old = std::exchange(need_queue.group, &group);
  if (old == nullptr) return;
  --old->need_queues;
  for (auto& [tenant, tenant_queue] : need_queue.tenant_queues) {
    if (tenant_queue.executions.empty()) continue;
    old->ranking.Erase(tenant_queue);
    group.ranking.Put(tenant_queue, tenant_queue.head());
  }
}

}  // namespace buildml::server
