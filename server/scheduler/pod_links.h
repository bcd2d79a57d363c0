// Merging the two streams that speak of an attempt in a cluster: its Pod's and the controller's.
//
// The Pod says how the job is doing and how it ended. The controller says what Kubernetes knows,
// and that the Pod is gone. Executions gets both as reports of the controller's agent. An attempt
// whose Pod has attached has a lease of its own, and no longer depends on the controller's.

#ifndef SERVER_SCHEDULER_POD_LINKS_H_
#define SERVER_SCHEDULER_POD_LINKS_H_

#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "server/scheduler/executions.h"
#include "server/scheduler/timers.h"

namespace buildml::server {

class PodLinks {
 public:
  // The arguments must outlive this object.
  PodLinks(const SchedulerSettings& settings, Fleet& fleet, Executions& executions)
      : settings_(settings), fleet_(fleet), executions_(executions) {}

  // Gives the Pod of a stored execution, if it has one, a fresh lease.
  void Restore(const records::ExecutionRecord& record, absl::Time now);

  // Handles a Pod's first message. Its hello has a PodStreamName and the Pod's instance, and it has
  // one report, whose phase is unspecified if the Pod lacks the order. A Pod whose attempt is over
  // is accepted, and told to forget it. kAlreadyExists: the attempt is another Pod's.
  absl::Status OnAttach(const v1::AttachRequest& message, absl::Time now);
  void OnMessage(const std::string& stream, const v1::AttachRequest& message, absl::Time now);
  void OnDetach(const std::string& stream, absl::Time now);

  void OnControllerReport(Agent& cluster, v1::AttemptReport report, absl::Time now);
  // Call it once the reports of the controller's first message are handled. Sends again the orders
  // whose Pods it has yet to make, and adds to `reported` the attempts that connected Pods run.
  void OnControllerAttached(Agent& cluster, const v1::AttachRequest& first,
                            std::set<std::string>& reported);

  // Merges `message` into what the attempt's Pod is sent. kUnavailable if that is not connected.
  absl::Status Tell(const std::string& attempt_id, const v1::AttachResponse& message);

  // Gives up on the Pods whose leases have run out.
  void Tick(absl::Time now);
  absl::Time NextWake() const;
  // Adds the Pods' orders to `changes`, which must have the fleet's and the executions' already.
  void TakeChanges(Changes& changes);

 private:
  // A connected Pod. Its attempt is under way, or has just ended and the Pod is stopping.
  struct Link {
    std::string cluster;
    bool told_to_stop = false;
    // The controller's report that the Pod is lost, which counts once the Pod's stream ends.
    std::optional<v1::AttemptReport> reported_lost;
  };

  // The execution that has this attempt under way in this cluster, or null.
  Execution* Running(const std::string& cluster, const std::string& attempt_id);
  // The execution that has lost this attempt in this cluster, if it would still take it back.
  Execution* Lost(const std::string& cluster, const v1::AttemptReport& report);
  Link* FindLink(const std::string& cluster, const std::string& attempt_id);

  void OnPodReport(Agent& cluster, const Execution& execution, v1::AttemptReport report,
                   absl::Time now);
  // Passes on a report with phase ENDED, after which the attempt cannot come back.
  void EndForGood(Agent& cluster, v1::AttemptReport report, absl::Time now);
  // Has a Pod forget an attempt that is over, and passes on a loss that waited for its stream.
  void CutOff(const std::string& name, const std::string& attempt_id, absl::Time now);
  void Expire(const std::string& attempt_id, absl::Time now);
  void StartLease(const std::string& attempt_id, absl::Time now);

  v1::AttachResponse& OrdersFor(const std::string& cluster, const std::string& attempt_id);
  void OrderStop(const std::string& attempt_id, const std::string& reason);
  void OrderForget(const std::string& cluster, const std::string& attempt_id);
  void PassStatus(const std::string& cluster, const std::string& attempt_id,
                  const v1::PodStatus& status);
  void KeepStopsFromController(const std::string& cluster, v1::AttachResponse& orders);

  const SchedulerSettings& settings_;
  Fleet& fleet_;
  Executions& executions_;
  // By attempt id.
  std::map<std::string, Link> links_;
  // By attempt id: when a Pod that is not connected is lost, or one that is stopping is cut off.
  Timers leases_;
  // The last time that the server is known to have been running.
  absl::Time awake_;
  Orders orders_;
};

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_POD_LINKS_H_
