// How long a job would take on a host, and when the host will have room for it.

#ifndef SERVER_SCHEDULER_FORECAST_H_
#define SERVER_SCHEDULER_FORECAST_H_

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/scheduler/agent.h"
#include "server/scheduler/execution.h"

namespace buildml::server {

// The names, as CacheName gives them, of the caches that a job writes.
std::vector<std::string> CachesOf(const v1::JobSpec& spec);

// The names, as in IndexedInventory, of the image and the caches that make a job faster on a host.
std::vector<std::string> ImageAndCachesOf(const v1::JobSpec& spec);

struct Forecast {
  // Forecasts the execution's time on `agent`. Caches in use by attempts that are expected to end
  // by `ending_by` count as free.
  static Forecast Of(const Execution& execution, const Agent& agent,
                     absl::Time ending_by = absl::InfinitePast());
  // Lists what the host already holds for the job, as in "the image, the caches and the git
  // mirror".
  std::string DescribeInventory(const v1::JobSpec& spec) const;

  bool has_image = true;
  // Whether the host has a free copy of each of the job's caches or, for a bake job, a builder with
  // its cache. Always true for a job that has neither.
  bool warm = true;
  // Ranks warm hosts: higher where the job's caches were used more recently, and so are likely to
  // be more useful.
  int64_t freshness = 0;
  bool has_source = true;
  bool has_inputs = true;
  // The time from placement to the end of the script.
  absl::Duration time;
  // Whether `time` comes from history.
  bool learned = false;
};

// A host's free resources over time, as its attempts are expected to end.
class Timeline {
 public:
  struct Slot {
    absl::Time start;
    v1::Grant grant;
    // The resources that are left beside the job when it starts.
    FreeResources spare;
    // Whether `start` is worked out only from run times learned from history, with no guessed ones.
    bool learned = true;
  };
  // Gives a job's allocation out of the resources that are free at a time, if they are enough.
  using Granter = std::function<std::optional<v1::Grant>(const FreeResources&, absl::Time)>;

  // The agent must not change while the timeline exists.
  Timeline(const Agent& agent, absl::Time now);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;

  std::optional<Slot> Earliest(const Granter& grant) const;
  // Advances the timeline to the slot's start, and adds a job that holds the slot's allocation for
  // `time`.
  void Book(const Slot& slot, absl::Duration time);

 private:
  struct Ending {
    // Points into the agent's allocations or into `booked_`.
    const v1::Grant* grant;
    bool learned;
  };
  const v1::Host* host_;
  absl::Time now_;
  FreeResources available_;
  std::multimap<absl::Time, Ending> endings_;
  std::list<v1::Grant> booked_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_FORECAST_H_
