// The part of Executions that follows Pods, and takes back the attempts whose Pods do not start.

#include "server/scheduler/pod_waits.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/scheduler/cluster_limits.h"
#include "server/scheduler/executions.h"
#include "server/scheduler/history.h"
#include "server/scheduler/host_faults.h"
#include "server/scheduler/retry_hosts.h"

namespace buildml::server {
namespace {

constexpr absl::Duration kPodReviewInterval = absl::Seconds(5);
// A Pod is often unschedulable for a moment, while the one that had its room is being deleted. For
// this long it is left alone.
constexpr absl::Duration kPodGrace = absl::Seconds(30);
// How long a Pod waits before its job moves to room that has come free elsewhere.
constexpr absl::Duration kPodPatience = absl::Minutes(1);
// How often a job may have been taken back and still move so. The room may be held for another.
constexpr int kMostMoves = 3;
// How many pending timeouts a Pod that has a node may wait for its containers. An image can take
// long to pull, and the controller ends the waits that it knows to be hopeless.
constexpr int kTimeoutsForContainers = 4;

// "for a node: Unschedulable: 0/3 nodes are available". Empty if the Pod is not known to wait.
std::string PodWaitPhrase(const v1::PodStatus& pod) {
  const std::string reason = pod.reason().empty() ? "" : ": " + pod.reason();
  switch (pod.wait()) {
    case v1::POD_WAIT_CREATION:
      return "to be made" + reason;
    case v1::POD_WAIT_ADMISSION:
      return "to be admitted" + reason;
    case v1::POD_WAIT_NODE:
      return "for a node" + reason;
    case v1::POD_WAIT_CONTAINERS:
      return absl::StrCat("for its containers on ", pod.node(), reason);
    default:
      return "";
  }
}

std::string PodWaited(const v1::Attempt& attempt, absl::Duration time) {
  const std::string phrase = PodWaitPhrase(attempt.pod());
  return absl::StrCat("its Pod waited ", HumanDuration(time), " ",
                      phrase.empty() ? "for Kubernetes to schedule it" : phrase);
}

// How long the Pod of the latest attempt has waited for a node, together with those that were taken
// back just before it. Time in the queue does not count.
absl::Duration TimeWithoutNode(const Execution& execution, absl::Time now) {
  const auto& attempts = execution.record.attempts();
  absl::Duration time = now - FromProto(execution.latest().start_time());
  for (int index = attempts.size() - 2; index >= 0 && WasTakenBack(attempts[index]); --index) {
    time += FromProto(attempts[index].end_time()) - FromProto(attempts[index].start_time());
  }
  return time;
}

// The Pods that a review has left waiting so far, oldest first.
class KeptPods {
 public:
  // `all` are the pending Pods that are under review.
  KeptPods(int most, std::vector<const ClusterPod*> all) : most_(most), all_(std::move(all)) {}

  void Add(const ClusterPod& pod) {
    kept_.push_back(&pod);
    if (pod.is_held()) ++held_;
  }

  // Whether the Pod is over the bound, and placement would not send its job straight back. That
  // goes on until `most` Pods are held, and while no unschedulable Pod shows the nodes to be full.
  bool IsExcess(const ClusterPod& pod) const {
    if (pod.is_held()) return held_ >= most_;
    if (std::ssize(kept_) < most_) return false;
    const auto shows_as_much = [&pod](const ClusterPod* other) { return other->RulesOut(pod); };
    const auto shows_more = [&pod](const ClusterPod* other) {
      return other->RulesOut(pod) && !pod.RulesOut(*other);
    };
    return !pod.is_unschedulable() || absl::c_any_of(kept_, shows_as_much) ||
           absl::c_any_of(all_, shows_more);
  }

 private:
  int most_;
  std::vector<const ClusterPod*> all_;
  std::vector<const ClusterPod*> kept_;
  int held_ = 0;
};

// Finds room on hosts and nodes for the jobs of pending Pods, and gives out each place once.
class RoomElsewhere {
 public:
  RoomElsewhere(const Fleet& fleet, absl::Time now) : fleet_(fleet), now_(now) {}

  // The name of a host or a group with room for the execution, where Kubernetes would not put its
  // Pod by itself. Empty if there is none.
  std::string Take(const Execution& execution, const Cluster& cluster, const ClusterPod& pod) {
    HostRequirements need = HostRequirements::Of(execution.spec());
    const records::Profile& profile = execution.record.profile();
    const Bytes largest = profile.raised_memory_bytes() > 0 ? fleet_.LargestMemory(need) : Bytes();
    const Sizing sizing = SizeByHistory(execution.spec(), profile, largest, need);
    const v1::Requirements& asked = need.requirements;
    const FreeIndex::Amounts least = {asked.millicpus(), asked.memory_bytes(), asked.disk_bytes(),
                                      asked.accelerator().count()};
    std::string found;
    for (const Cohort* cohort : fleet_.CohortsServing(need)) {
      if (!IsOther(cohort->sample(), need, cluster, pod)) continue;
      int tried = 0;
      cohort->free_index().Visit(least, [&](Agent& agent) {
        if (TakeOn(agent, execution, {need, sizing})) found = NameOf(agent);
        return found.empty() && ++tried < kMostTried;
      });
      if (!found.empty()) break;
    }
    return found;
  }

 private:
  static constexpr int kMostTried = 16;

  static bool IsOther(const Agent& sample, const HostRequirements& need, const Cluster& cluster,
                      const ClusterPod& pod) {
    if (!need.wants_devices() && sample.HasWorkingDevices()) return false;
    if (!sample.node) return true;
    const ClusterNode& place = *sample.node;
    return !place.is_future && !place.cluster->IsHeldUp() && place.group->unschedulable.empty() &&
           (place.cluster != &cluster ||
            (!pod.is_held() && place.group->name != pod.grant.pod().group()));
  }

  static std::string NameOf(const Agent& agent) {
    if (!agent.node) return agent.name();
    return absl::StrCat(agent.node->controller->name(), "/", agent.node->group->name);
  }

  bool TakeOn(const Agent& agent, const Execution& execution, const SizedRequest& sized) {
    const Setbacks setbacks = Setbacks::Of(execution, agent);
    if (!agent.Suits(sized.need) || setbacks.waits > 0 || AvoidedUntil(execution, agent) > now_) {
      return false;
    }
    FreeResources& left = left_.try_emplace(&agent, agent.available).first->second;
    FreeResources allowed = left;
    if (agent.node) agent.node->cluster->quota().Limit(allowed);
    const std::optional<v1::Grant> grant = TryGrant(sized, agent.host(), allowed);
    if (grant) left.Take(*grant);
    return grant.has_value();
  }

  const Fleet& fleet_;
  absl::Time now_;
  std::map<const Agent*, FreeResources> left_;
};

}  // namespace

std::string DescribePodWait(const v1::Attempt& attempt) {
  if (attempt.phase() >= v1::ATTEMPT_PHASE_RUNNING) return "";
  const std::string phrase = PodWaitPhrase(attempt.pod());
  if (!phrase.empty()) return "its Pod waits " + phrase;
  const bool needs_new_node = attempt.grant().has_pod() && attempt.pod().node().empty() &&
                              attempt.grant().pod().preferred_node().empty();
  return needs_new_node ? "its Pod waits for a new node" : "";
}

void Executions::NotePod(Execution& execution, Agent& agent, const v1::AttemptReport& report) {
  if (agent.cluster == nullptr || !report.has_pod()) return;
  v1::Attempt& attempt = execution.latest();
  const std::string before = attempt.pod().SerializeAsString();
  MergePodStatus(report.pod(), *attempt.mutable_pod());
  if (attempt.pod().SerializeAsString() == before) return;
  fleet_.NotePod(agent, attempt.id(), attempt.pod(), execution.spec().image().digest());
  Touch(execution);
}

absl::Time Executions::NextPodReview() const {
  const bool has_waiting = absl::c_any_of(fleet_.clusters(), [](const auto& entry) {
    return entry.second.controller().online && !entry.second.waiting().empty();
  });
  return has_waiting ? pods_reviewed_ + kPodReviewInterval : absl::InfiniteFuture();
}

void Executions::ReviewPods(absl::Time now) {
  if (now >= pods_reviewed_ && now < pods_reviewed_ + kPodReviewInterval) return;
  pods_reviewed_ = now;
  for (const auto& [name, cluster] : fleet_.clusters()) {
    // What a controller said before it went away may no longer be so.
    if (cluster.controller().online) ReviewPodsOf(cluster.controller(), now);
  }
}

void Executions::ReviewPodsOf(Agent& controller, absl::Time now) {
  Cluster& cluster = *controller.cluster;
  // The executions whose Pods are pending, in the order in which they were placed.
  std::map<std::pair<absl::Time, ExecutionId>, std::pair<Execution*, absl::Duration>> pending;
  std::vector<const ClusterPod*> pending_pods;
  for (const std::string& id : std::set(cluster.waiting())) {
    const ClusterPod& pod = cluster.PodOf(id);
    const absl::Duration waited = cluster.NoteWaiting(id, now);
    if (!pod.is_bound() && waited >= kPodGrace) cluster.MarkSlow(id);
    Execution* const execution = Running(controller.allocations.at(id).execution, controller, id);
    if (execution == nullptr || execution->record.stopping() ||
        !execution->latest().preemption().empty() ||
        execution->latest().phase() >= v1::ATTEMPT_PHASE_RUNNING) {
      continue;
    }
    if (pod.is_pending() && !execution->record.pod_instances().contains(id)) {
      pending[{FromProto(execution->latest().start_time()), execution->id()}] = {execution, waited};
      pending_pods.push_back(&pod);
    } else if (pod.is_bound() && waited >= cluster.pending_timeout() * kTimeoutsForContainers) {
      EndUnstarted(*execution, controller,
                   Failure(v1::FAILURE_KIND_HOST_FAULT, PodWaited(execution->latest(), waited)),
                   now);
    }
  }

  RoomElsewhere elsewhere(fleet_, now);
  KeptPods kept(std::max(cluster.settings().max_pending_pods(), 1), std::move(pending_pods));
  for (const auto& [order, entry] : pending) {
    const auto [execution, waited] = entry;
    const ClusterPod& pod = cluster.PodOf(execution->latest().id());
    std::optional<std::string> why;
    bool gives_up = false;
    if (waited >= cluster.pending_timeout()) {
      why = "";
      gives_up = TimeWithoutNode(*execution, now) >= settings_.queue_deadline;
      cluster.NoteTimeout(execution->latest().id());
    } else if (waited >= kPodGrace && kept.IsExcess(pod)) {
      why = "the cluster had more than its max_pending_pods, and ";
    } else if (waited >= kPodPatience &&
               absl::c_count_if(execution->record.attempts(), WasTakenBack) < kMostMoves) {
      const std::string place = elsewhere.Take(*execution, cluster, pod);
      if (!place.empty()) why = place + " had room, and ";
    }
    if (!why) {
      kept.Add(pod);
      continue;
    }
    *why += PodWaited(execution->latest(), waited);
    EndUnstarted(*execution, controller,
                 gives_up ? PastQueueDeadline(*why, settings_)
                          : Failure(v1::FAILURE_KIND_HANDED_BACK, "taken back, as " + *why),
                 now);
  }
}

// Ends an attempt whose job has not started. No Pod gets the order of an attempt that has ended, so
// nothing of the job can run. The allocation stays until the controller has deleted the Pod.
void Executions::EndUnstarted(Execution& execution, const Agent& controller,
                              const v1::Outcome& outcome, absl::Time now) {
  OrderStop(controller, execution.latest().id(), outcome.message());
  EndAttempt(execution, outcome, now);
}

}  // namespace buildml::server
