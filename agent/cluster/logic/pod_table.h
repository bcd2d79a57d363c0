// All attempts of a cluster's controller, with no I/O and no clock.

#ifndef AGENT_CLUSTER_LOGIC_POD_TABLE_H_
#define AGENT_CLUSTER_LOGIC_POD_TABLE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/time/time.h"
#include "agent/cluster/logic/pod_attempt.h"
#include "agent/cluster/manifest/pod_settings.h"

namespace buildml::agent {

// Takes the server's orders and Kubernetes' news, and gives calls for Kubernetes and reports for
// the server. It keeps nothing that it could not learn again from the Pods and the server. Not
// thread-safe.
class PodTable {
 public:
  struct News {
    std::vector<v1::AttemptReport> reports;
    // The attempts that no later stream should report.
    std::vector<std::string> forgotten;
    // Lines for the controller's log.
    std::vector<std::string> warnings;
    // Whether a pause has begun. The server must hear of that before it hears the reports.
    bool has_paused = false;
  };

  // It borrows `settings`.
  PodTable(std::string agent_name, const PodSettings& settings)
      : agent_name_(std::move(agent_name)), settings_(settings) {}

  void OnOrders(const v1::AttachResponse& orders, absl::Time now);
  // Takes any Pod of the namespace. Returns whether the server counts its room as an attempt's,
  // which it does not for others' Pods and for those that outstay their deletion.
  bool OnPod(PodState pod, bool deleted, absl::Time now);
  // A list of all Pods is complete, and had these.
  void OnPodsListed(const std::set<std::string>& names, absl::Time now);
  void OnNode(const std::string& name, bool is_ready);
  void OnAnswer(const std::string& pod_name, const PodAnswer& answer, absl::Time now);
  // Call it about once a second.
  void Advance(absl::Time now);

  bool HasCall() const { return !calls_.empty(); }
  // The most urgent call, which OnAnswer must follow.
  std::optional<PodCall> NextCall(absl::Time now);
  News TakeNews();

  // Why the cluster is to take no new jobs for now. Empty if it may.
  std::string WhyPaused(absl::Time now) const { return now < pause_end_ ? pause_cause_ : ""; }
  // The names of Pods that are still there, although their attempts are over and their time is up.
  const std::set<std::string>& lingering() const { return lingering_; }
  // The number of attempts that are "creating", "pending", "running" and "ending".
  std::map<std::string, int> CountStates() const;

 private:
  // A call's kind, its attempt's place in the order of arrival, and its Pod's name.
  using QueuedCall = std::tuple<PodCall::Kind, int64_t, std::string>;

  struct Entry {
    PodAttempt attempt;
    int64_t arrival = 0;
    // Not set if an earlier controller made the Pod, whose settings may have been others.
    std::optional<absl::Time> order_time;
    std::optional<PodCall::Kind> queued;
    // The last report, serialized.
    std::string reported;
  };
  using Entries = std::map<std::string, Entry>;

  void Start(const v1::Assignment& order, absl::Time now);
  void Pause(const std::string& cause, absl::Time now);
  // Brings the entry's report and call up to date, and removes it if it is finished.
  void Settle(Entries::iterator entry, absl::Time now);

  const std::string agent_name_;
  const PodSettings& settings_;
  // By the Pod's name.
  Entries entries_;
  int64_t arrivals_ = 0;
  std::set<QueuedCall> calls_;
  std::set<std::string> ready_nodes_;
  std::set<std::string> lingering_;
  // When a Pod of this controller's making last started.
  absl::Time last_start_ = absl::InfinitePast();
  // The last pause since then.
  absl::Time pause_end_ = absl::InfinitePast();
  absl::Duration pause_length_;
  std::string pause_cause_;
  News news_;
};

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_LOGIC_POD_TABLE_H_
