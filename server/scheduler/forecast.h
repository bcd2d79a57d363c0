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

// The names, as in Holdings, of the image and the caches that make a job faster on a host.
std::vector<std::string> WarmersOf(const v1::JobSpec& spec);

struct Forecast {
  // `ending_by` treats the caches of the attempts expected to end by then as free.
  static Forecast Of(const Execution& execution, const Agent& agent,
                     absl::Time ending_by = absl::InfinitePast());
  // "the image, the caches and the git mirror": what the host holds that the job uses.
  std::string DescribeHoldings(const v1::JobSpec& spec) const;

  bool has_image = true;
  // A job without caches is warm anywhere.
  bool warm = true;
  // Among warm hosts, higher where the caches were used later, and so hold more that is of use.
  int64_t freshness = 0;
  bool has_source = true;
  bool has_inputs = true;
  // From placement to the end of the script.
  absl::Duration time;
  // Whether `time` comes from history.
  bool learned = false;
};

// A host's room as its attempts are expected to end.
class Timeline {
 public:
  struct Slot {
    absl::Time start;
    v1::Grant grant;
    // What is left beside the job when it starts.
    FreeResources spare;
    // Whether `start` rests on history alone.
    bool learned = true;
  };
  // What a job would be granted out of a room at a time.
  using Granter = std::function<std::optional<v1::Grant>(const FreeResources&, absl::Time)>;

  // The agent must not change meanwhile.
  Timeline(const Agent& agent, absl::Time now);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;

  std::optional<Slot> Earliest(const Granter& grant) const;
  // Moves on to the slot's start, and starts a job there.
  void Book(const Slot& slot, absl::Duration time);

 private:
  struct Ending {
    // The agent's, or one of `booked_`.
    const v1::Grant* grant;
    bool learned;
  };
  const v1::Host* host_;
  absl::Time now_;
  FreeResources room_;
  std::multimap<absl::Time, Ending> endings_;
  std::list<v1::Grant> booked_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_FORECAST_H_
