// Helpers: attempts that run a job with `compile: {hosts: N}` on idle hosts, only to fill the
// compiler cache for the job's own attempt.

#ifndef SERVER_SCHEDULER_HELPERS_H_
#define SERVER_SCHEDULER_HELPERS_H_

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "server/scheduler/fleet.h"
#include "server/scheduler/walk.h"

namespace buildml::server {

// A helper is recorded in Attempt.helpers, and changes nothing else of its execution. Its record is
// closed as soon as it is told to stop, because the execution may have ended by the time it has.
class Helpers {
 public:
  struct Hooks {
    std::function<std::string()> new_attempt_id;
    // Makes the order that would start this attempt of the execution.
    std::function<v1::Assignment(const Execution&, const v1::Attempt&)> make_order;
    // The execution's record has changed.
    std::function<void(const Execution&)> changed;
  };

  // `fleet` must outlive this object.
  Helpers(Fleet& fleet, Hooks hooks) : fleet_(fleet), hooks_(std::move(hooks)) {}

  // Takes up an execution whose latest attempt is under way on `agent`, with any helpers that its
  // record shows as running. Dismiss must follow before that attempt ends.
  void Add(Execution& execution, const Agent& agent);
  // Stops the execution's helpers, and starts no more.
  void Dismiss(const Execution& execution, absl::Time now);
  // Stops the helpers on draining agents, and starts others on the hosts that no execution in
  // `queue` could use. The queue must be up to date with the fleet.
  void Review(Queue& queue, absl::Time now);
  // Stops the agent's helpers, newest first, until the rest fit in `room`.
  void Displace(Agent& agent, const FreeResources& room, absl::Time now);

  // Handles a report on one of `agent.helpers`.
  void OnReport(Agent& agent, const v1::AttemptReport& report, absl::Time now);
  // Gives up the agent's helpers, except those in `reported`.
  void Lose(Agent& agent, const std::set<std::string>& reported, const std::string& why,
            absl::Time now);

  // Adds the helpers that have ended to `changes.ended_attempts`, and sets `helper_compiles`.
  void TakeChanges(Changes& changes);

 private:
  // An execution that wants helpers.
  struct Helped {
    Execution* execution = nullptr;
    // A helper's requirements and sizing.
    HostRequirements need;
    Sizing sizing;
    // The cohorts that serve `need`, as of this Fleet::version().
    std::vector<const Cohort*> cohorts;
    int64_t fleet_version = -1;
  };
  // The needs of the queued executions that each cohort serves.
  using Wanted = std::map<const Cohort*, std::vector<const HostRequirements*>>;

  // The record of one of `agent.helpers`. Null if the attempt that it helped is over.
  v1::Attempt* FindRecord(const Agent& agent, const std::string& attempt_id);
  void LeaveDrainingAgents(absl::Time now);
  void Place(Queue& queue, absl::Time now);
  Agent* ChooseHost(Helped& helped, const Wanted& wanted);
  void Start(Helped& helped, Agent& agent, absl::Time now);
  void Stop(Agent& agent, const std::string& attempt_id, const std::string& why, absl::Time now);
  void Close(const Agent& agent, const std::string& attempt_id, v1::Outcome outcome,
             absl::Time now);

  Fleet& fleet_;
  const Hooks hooks_;
  std::map<ExecutionId, Helped> helped_;
  // The Fleet::version() at the last LeaveDrainingAgents.
  int64_t fleet_version_ = -1;
  std::vector<v1::Attempt> ended_;
  std::vector<HelperCompiles> compiles_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_HELPERS_H_
