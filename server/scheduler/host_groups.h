// The waiting needs, grouped by the kinds of host that could serve them. There are only as many
// groups as the fleet's variety allows, however many needs wait.

#ifndef SERVER_SCHEDULER_HOST_GROUPS_H_
#define SERVER_SCHEDULER_HOST_GROUPS_H_

#include <compare>
#include <map>
#include <string>
#include <vector>

#include "server/scheduler/fleet.h"
#include "server/scheduler/ranking.h"

namespace buildml::server {

struct HostGroup {
  struct Key {
    auto operator<=>(const Key&) const = default;

    // The ids of the kinds of host that serve the needs, each with whether its driver is doubtful.
    std::map<int64_t, bool> kinds;
    std::string local_image;
    bool wants_devices = false;
    // The kinds' cohorts had no member for the needs, being a little too small or without the
    // image.
    bool unsuited = false;
  };

  HostGroup(const SchedulerSettings& settings, const Usage& usage) : ranking(settings, usage) {}
  // Whether a host of the group has that much free.
  bool HasRoomFor(const JobSize& size) const;

  const Key* key = nullptr;
  // The TenantQueues that are not empty.
  Ranking ranking;
  int64_t need_queues = 0;
  // The cohorts of those kinds that are in service.
  std::vector<const Cohort*> cohorts;
  // When `cohorts` last became empty.
  absl::Time deserted = absl::InfinitePast();
};

// A kind of host is the key of a cohort that is in service. Kinds are remembered while they have no
// host, so each need is compared with each kind once, however often hosts come and go.
class HostGroups {
 public:
  // The arguments must outlive this object.
  HostGroups(const SchedulerSettings& settings, const Fleet& fleet, const Usage& usage)
      : settings_(settings), fleet_(fleet), usage_(usage) {}

  std::map<HostGroup::Key, HostGroup>& groups() { return groups_; }
  const std::map<HostGroup::Key, HostGroup>& groups() const { return groups_; }
  // The NeedQueues by serial.
  const std::map<int64_t, NeedQueue*>& need_queues() const { return need_queues_; }

  // Brings the groups up to date with the fleet.
  void Sync(absl::Time now);
  // Gives a new, empty NeedQueue its serial and its group.
  void Add(NeedQueue& need_queue, absl::Time now);
  // Forgets an empty NeedQueue.
  void Remove(const NeedQueue& need_queue);
  void SetUnsuited(NeedQueue& need_queue, bool unsuited, absl::Time now);
  // Forgets the groups that have no NeedQueue.
  void Tidy();

 private:
  struct Kind {
    // Null while no host of the kind is in service.
    const Cohort* cohort = nullptr;
    // The NeedQueues up to this serial have been compared with the kind.
    int64_t compared = 0;
  };

  // Adds the kind to `key` if it serves the need, and returns whether it does.
  bool Compare(int64_t kind, const HostRequirements& need, HostGroup::Key& key) const;
  void ForgetAbsentKinds(absl::Time now);
  void FindCohorts(HostGroup& group, absl::Time now);
  void Move(NeedQueue& need_queue, HostGroup::Key key, absl::Time now);

  const SchedulerSettings& settings_;
  const Fleet& fleet_;
  const Usage& usage_;
  int64_t fleet_version_ = -1;
  // By the key of the kind's cohort.
  std::map<std::string, int64_t> kind_ids_;
  std::map<int64_t, Kind> kinds_;
  int64_t last_kind_ = 0;
  std::map<int64_t, NeedQueue*> need_queues_;
  int64_t last_serial_ = 0;
  std::map<HostGroup::Key, HostGroup> groups_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_HOST_GROUPS_H_
