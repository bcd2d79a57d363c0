#include "server/scheduler/pod_links.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/program.h"
#include "common/base/text.h"
#include "server/scheduler/pod_names.h"

namespace buildml::server {
namespace {

const v1::Attempt* AttemptWithId(const Execution& execution, const std::string& id) {
  const auto& attempts = execution.record.attempts();
  const auto found = std::ranges::find(attempts, id, &v1::Attempt::id);
  return found == attempts.end() ? nullptr : &*found;
}

// Whether the latest attempt, which is under way, is to be stopped and waited for.
bool IsBeingStopped(const records::ExecutionRecord& record) {
  return record.stopping() || !record.attempts().rbegin()->preemption().empty();
}

// Whether the Pod is to be told so. An upload is let finish, unless the job was cancelled.
bool MustStopNow(const records::ExecutionRecord& record) {
  return record.stopping() || (IsBeingStopped(record) &&
                               record.attempts().rbegin()->phase() < v1::ATTEMPT_PHASE_UPLOADING);
}

// The end of the execution's latest attempt, for when neither stream has reported one.
v1::AttemptReport LossOfPod(const Execution& execution, const std::string& message) {
  const v1::Attempt& attempt = execution.latest();
  v1::AttemptReport report;
  report.set_attempt_id(attempt.id());
  report.set_execution_id(Raw(execution.id()));
  report.set_phase(v1::ATTEMPT_PHASE_ENDED);
  *report.mutable_grant() = attempt.grant();
  if (attempt.has_pod()) *report.mutable_pod() = attempt.pod();
  *report.mutable_outcome() = Failure(v1::FAILURE_KIND_AGENT_LOST, message);
  return report;
}

v1::AttemptReport EndedWith(v1::AttemptReport report, v1::FailureKind failure,
                            const std::string& message) {
  report.set_phase(v1::ATTEMPT_PHASE_ENDED);
  *report.mutable_outcome() = Failure(failure, message);
  return report;
}

// Cuts a controller's outcome down to what it can know. Only a Pod has a success or files to show.
void KeepOnlyFailure(v1::Outcome& outcome) {
  v1::Outcome kept = Succeeded(outcome) ? Failure(v1::FAILURE_KIND_AGENT_LOST,
                                                  "the Pod ended without reporting an outcome")
                                        : Failure(outcome.failure(), outcome.message());
  kept.set_exit_code(outcome.exit_code());
  kept.set_host_finding(outcome.host_finding());
  kept.set_failure_if_job_at_fault(outcome.failure_if_job_at_fault());
  outcome = std::move(kept);
}

// Whether Kubernetes has placed the Pod and knows of nothing that keeps it from calling the server.
bool ShouldHaveAttached(const v1::AttemptReport& report) {
  return report.phase() == v1::ATTEMPT_PHASE_SETUP && !report.pod().node().empty() &&
         report.pod().wait() == v1::POD_WAIT_UNSPECIFIED;
}

}  // namespace

Execution* PodLinks::Running(const std::string& cluster, const std::string& attempt_id) {
  const Execution* const execution = executions_.FindAttempt(attempt_id);
  return execution != nullptr && execution->latest().agent() == cluster
             ? executions_.Find(execution->id())
             : nullptr;
}

Execution* PodLinks::Lost(const std::string& cluster, const v1::AttemptReport& report) {
  Execution* const execution = executions_.Find(ExecutionId{report.execution_id()});
  if (execution == nullptr || execution->ended()) return nullptr;
  const v1::Attempt* const attempt = AttemptWithId(*execution, report.attempt_id());
  return attempt != nullptr && attempt->agent() == cluster && execution->MayComeBack(*attempt)
             ? execution
             : nullptr;
}

PodLinks::Link* PodLinks::FindLink(const std::string& cluster, const std::string& attempt_id) {
  const auto found = links_.find(attempt_id);
  return found != links_.end() && found->second.cluster == cluster ? &found->second : nullptr;
}

void PodLinks::Restore(const records::ExecutionRecord& record, absl::Time now) {
  if (record.pod_instances().empty()) return;
  const v1::Attempt& latest = *record.attempts().rbegin();
  if (!latest.has_outcome() && record.pod_instances().contains(latest.id())) {
    StartLease(latest.id(), now);
  }
}

absl::Status PodLinks::OnAttach(const v1::AttachRequest& message, absl::Time now) {
  if (message.attempts_size() != 1) {
    return absl::InvalidArgumentError("a Pod's first message needs one report");
  }
  const std::string name = ClusterOfPodStream(message.hello().name());
  const std::string& instance = message.hello().instance_id();
  v1::AttemptReport report = message.attempts(0);
  const std::string id = report.attempt_id();
  const bool has_order = report.phase() != v1::ATTEMPT_PHASE_UNSPECIFIED;
  Agent* const cluster = fleet_.Find(name);
  Execution* execution = Running(name, id);
  if (execution == nullptr) execution = Lost(name, report);
  if (cluster == nullptr ||
      (execution != nullptr && Raw(execution->id()) != report.execution_id())) {
    execution = nullptr;
  }
  if (execution != nullptr) {
    auto& instances = *execution->record.mutable_pod_instances();
    if (!instances.contains(id)) {
      instances[id] = instance;
      executions_.Touch(*execution);
    } else if (instances.at(id) != instance) {
      return absl::AlreadyExistsError("another Pod has this attempt");
    }
  }

  v1::AttachResponse& orders = OrdersFor(name, id);
  orders.Clear();
  orders.mutable_welcome()->set_protocol_version(kProtocolVersion);
  orders.mutable_welcome()->set_program_version(ProgramVersion());
  // An attempt that another has replaced is of use only for its result.
  const bool has_ended = report.phase() == v1::ATTEMPT_PHASE_ENDED;
  if (execution != nullptr && (has_ended || execution->latest().id() == id)) {
    if (!has_order) report.set_phase(v1::ATTEMPT_PHASE_ASSIGNED);
    if (!has_order && execution->placed() && IsBeingStopped(execution->record)) {
      report = EndedWith(std::move(report), v1::FAILURE_KIND_CANCELLED, "cancelled");
    }
    OnPodReport(*cluster, *execution, std::move(report), now);
  }
  if (execution == nullptr || Running(name, id) == nullptr) {
    CutOff(name, id, now);
    return absl::OkStatus();
  }

  leases_.Clear(id);
  Link& link = links_[id];
  link.cluster = name;
  link.told_to_stop = false;
  const v1::Attempt& attempt = execution->latest();
  if (!has_order) *orders.add_start() = executions_.OrderFor(*execution, attempt);
  if (MustStopNow(execution->record)) OrderStop(id, attempt.preemption());
  PassStatus(name, id, attempt.pod());
  return absl::OkStatus();
}

void PodLinks::OnMessage(const std::string& stream, const v1::AttachRequest& message,
                         absl::Time now) {
  const std::string name = ClusterOfPodStream(stream);
  const std::string id = AttemptOfPodStream(stream);
  for (const v1::AttemptReport& report : message.attempts()) {
    if (FindLink(name, id) == nullptr) return;
    Agent* const cluster = fleet_.Find(name);
    if (const Execution* const execution = Running(name, id)) {
      OnPodReport(*cluster, *execution, report, now);
    } else if (report.phase() == v1::ATTEMPT_PHASE_ENDED) {
      if (cluster != nullptr) executions_.OnReport(*cluster, report, now);
      OrderForget(name, id);
    }
  }
}

void PodLinks::OnPodReport(Agent& cluster, const Execution& execution, v1::AttemptReport report,
                           absl::Time now) {
  const v1::Attempt& attempt = *AttemptWithId(execution, report.attempt_id());
  report.set_execution_id(Raw(execution.id()));
  *report.mutable_grant() = attempt.grant();
  report.clear_pod();
  if (report.phase() != v1::ATTEMPT_PHASE_ENDED) return executions_.OnReport(cluster, report, now);
  if (attempt.has_pod()) *report.mutable_pod() = attempt.pod();
  EndForGood(cluster, std::move(report), now);
}

void PodLinks::OnDetach(const std::string& stream, absl::Time now) {
  const std::string name = ClusterOfPodStream(stream);
  const std::string id = AttemptOfPodStream(stream);
  orders_.erase(stream);
  const auto link = links_.extract(id);
  if (link.empty()) return;
  leases_.Clear(id);
  Agent* const cluster = fleet_.Find(name);
  if (const std::optional<v1::AttemptReport>& lost = link.mapped().reported_lost) {
    if (cluster != nullptr) EndForGood(*cluster, *lost, now);
  } else if (Running(name, id) != nullptr) {
    StartLease(id, now);
  }
}

void PodLinks::OnControllerReport(Agent& cluster, v1::AttemptReport report, absl::Time now) {
  const std::string id = report.attempt_id();
  const Execution* execution = Running(cluster.name(), id);
  Link* const link = execution == nullptr ? nullptr : FindLink(cluster.name(), id);
  report.clear_steps();
  report.clear_hold_time_left();
  if (report.phase() == v1::ATTEMPT_PHASE_ENDED) {
    KeepOnlyFailure(*report.mutable_outcome());
    // A Pod can outlive Kubernetes' record of it, as when its node is cut off from the API server.
    if (link == nullptr || report.outcome().failure() != v1::FAILURE_KIND_AGENT_LOST) {
      return EndForGood(cluster, std::move(report), now);
    }
    link->reported_lost = report;
    report.clear_outcome();
    if (report.has_pod()) report.mutable_pod()->clear_never_started();
  } else if (link != nullptr) {
    link->reported_lost.reset();
  } else if (execution == nullptr && !cluster.allocations.contains(id) &&
             Lost(cluster.name(), report) == nullptr) {
    // Nothing that this Pod could report would count, so the controller is to delete it now.
    return EndForGood(cluster, EndedWith(std::move(report), v1::FAILURE_KIND_CANCELLED, ""), now);
  }
  report.set_phase(std::min(report.phase(), v1::ATTEMPT_PHASE_SETUP));
  // A report without a hold would end the one that the Pod has reported.
  if (execution != nullptr && execution->latest().has_hold_end_time()) {
    *report.mutable_hold_time_left() =
        ToProto(FromProto(execution->latest().hold_end_time()) - now);
  }
  executions_.OnReport(cluster, report, now);

  execution = Running(cluster.name(), id);
  if (execution == nullptr) return;
  if (link != nullptr) {
    PassStatus(cluster.name(), id, report.pod());
  } else if (execution->has_pod() || ShouldHaveAttached(report)) {
    if (!leases_.Has(id)) StartLease(id, now);
  } else {
    leases_.Clear(id);
  }
}

void PodLinks::OnControllerAttached(Agent& cluster, const v1::AttachRequest& first,
                                    std::set<std::string>& reported) {
  for (const v1::AttemptReport& report : first.attempts()) {
    const Execution* const execution = Running(cluster.name(), report.attempt_id());
    if (report.phase() == v1::ATTEMPT_PHASE_ASSIGNED && execution != nullptr &&
        !execution->has_pod() && !IsBeingStopped(execution->record)) {
      *fleet_.OrdersFor(cluster).add_start() =
          executions_.OrderFor(*execution, execution->latest());
    }
  }
  // A controller will never report the end of a Pod that it does not know.
  for (auto& [id, link] : links_) {
    const Execution* const execution = Running(cluster.name(), id);
    if (execution == nullptr || !reported.insert(id).second || link.reported_lost) continue;
    link.reported_lost = LossOfPod(*execution, "the Pod is gone");
  }
}

void PodLinks::EndForGood(Agent& cluster, v1::AttemptReport report, absl::Time now) {
  const std::string id = report.attempt_id();
  // The controller's view may be stale, and its report may have waited while the job started.
  if (const Execution* const execution = Running(cluster.name(), id);
      execution != nullptr && execution->latest().phase() > v1::ATTEMPT_PHASE_SETUP &&
      report.has_pod()) {
    report.mutable_pod()->clear_never_started();
  }
  executions_.OnReport(cluster, report, now);
  if (Execution* const execution = Lost(cluster.name(), report)) {
    execution->record.add_disowned_attempt_ids(id);
    executions_.Touch(*execution);
  }
  if (FindLink(cluster.name(), id) != nullptr) OrderForget(cluster.name(), id);
}

void PodLinks::CutOff(const std::string& name, const std::string& attempt_id, absl::Time now) {
  const Link* const link = FindLink(name, attempt_id);
  Agent* const cluster = fleet_.Find(name);
  if (link != nullptr && link->reported_lost && cluster != nullptr) {
    EndForGood(*cluster, *link->reported_lost, now);
  }
  OrderForget(name, attempt_id);
}

absl::Status PodLinks::Tell(const std::string& attempt_id, const v1::AttachResponse& message) {
  const auto link = links_.find(attempt_id);
  if (link == links_.end()) return absl::UnavailableError("the job's Pod is not connected");
  if (!message.shells().empty()) executions_.OnShell(attempt_id);
  OrdersFor(link->second.cluster, attempt_id).MergeFrom(message);
  return absl::OkStatus();
}

void PodLinks::Tick(absl::Time now) {
  // Restarts every lease if the server was paused, as Fleet::Tick does.
  if (now - std::exchange(awake_, now) > settings_.agent_lease / 2) {
    for (const std::string& id : leases_.TakeDue(absl::InfiniteFuture())) StartLease(id, now);
  }
  for (const std::string& id : leases_.TakeDue(now)) Expire(id, now);
}

void PodLinks::Expire(const std::string& attempt_id, absl::Time now) {
  if (const auto link = links_.find(attempt_id); link != links_.end()) {
    return CutOff(std::string(link->second.cluster), attempt_id, now);
  }
  const Execution* const execution = executions_.FindAttempt(attempt_id);
  if (execution == nullptr) return;
  Agent& cluster = *fleet_.Find(execution->latest().agent());
  const std::string lease = HumanDuration(settings_.agent_lease);
  const v1::AttemptReport report =
      LossOfPod(*execution, execution->has_pod()
                                ? absl::StrCat("the Pod was silent for more than ", lease)
                                : absl::StrCat("the Pod did not call the server within ", lease,
                                               "; check that Pods can reach the server's address"));
  // If the controller is away too, the whole cluster may be cut off. Nobody then deletes the Pod,
  // and its work is still of use when the cluster is back.
  if (cluster.online) {
    // A `forget` alone would say that the Pod has finished, and that its caches are free.
    if (execution->has_pod()) fleet_.OrdersFor(cluster).add_stop(attempt_id);
    EndForGood(cluster, report, now);
  } else {
    executions_.OnReport(cluster, report, now);
  }
}

void PodLinks::StartLease(const std::string& attempt_id, absl::Time now) {
  if (leases_.Next() == absl::InfiniteFuture()) awake_ = std::max(awake_, now);
  leases_.Set(attempt_id, now + settings_.agent_lease);
}

absl::Time PodLinks::NextWake() const {
  if (leases_.Next() == absl::InfiniteFuture()) return absl::InfiniteFuture();
  return std::min(leases_.Next(), awake_ + settings_.agent_lease / 4);
}

void PodLinks::TakeChanges(Changes& changes) {
  for (const v1::Attempt& attempt : changes.ended_attempts) {
    if (!attempt.grant().has_pod() || executions_.FindAttempt(attempt.id()) != nullptr) continue;
    leases_.Clear(attempt.id());
    if (!links_.contains(attempt.id())) continue;
    // The server has ended the attempt by itself. The Pod gets one lease to run `finally` and to
    // send the rest of its log.
    OrderStop(attempt.id(), attempt.outcome().message());
    StartLease(attempt.id(), FromProto(attempt.end_time()));
  }
  for (const ChangedExecution& changed : changes.executions) {
    const records::ExecutionRecord& record = changed.record;
    if (record.pod_instances().empty() || !MustStopNow(record)) continue;
    OrderStop(record.attempts().rbegin()->id(), record.attempts().rbegin()->preemption());
  }
  for (auto& [name, orders] : changes.orders) KeepStopsFromController(name, orders);
  changes.orders.merge(std::exchange(orders_, {}));
}

// A controller deletes the Pods that it is told to stop, which would cut their `finally` short.
void PodLinks::KeepStopsFromController(const std::string& cluster, v1::AttachResponse& orders) {
  const auto is_for_pod = [&](const std::string& id) {
    const Execution* const execution = Running(cluster, id);
    return execution != nullptr && execution->has_pod() && IsBeingStopped(execution->record);
  };
  auto& stops = *orders.mutable_stop();
  stops.erase(std::remove_if(stops.begin(), stops.end(), is_for_pod), stops.end());
}

v1::AttachResponse& PodLinks::OrdersFor(const std::string& cluster, const std::string& attempt_id) {
  return orders_[PodStreamName(cluster, attempt_id)];
}

void PodLinks::OrderStop(const std::string& attempt_id, const std::string& reason) {
  const auto link = links_.find(attempt_id);
  if (link == links_.end() || std::exchange(link->second.told_to_stop, true)) return;
  v1::AttachResponse& orders = OrdersFor(link->second.cluster, attempt_id);
  orders.add_stop(attempt_id);
  if (!reason.empty()) (*orders.mutable_stop_reasons())[attempt_id] = reason;
}

void PodLinks::OrderForget(const std::string& cluster, const std::string& attempt_id) {
  v1::AttachResponse& orders = OrdersFor(cluster, attempt_id);
  orders.clear_start();
  if (orders.forget().empty()) orders.add_forget(attempt_id);
  if (links_.erase(attempt_id) != 0) leases_.Clear(attempt_id);
}

void PodLinks::PassStatus(const std::string& cluster, const std::string& attempt_id,
                          const v1::PodStatus& status) {
  if (status.job_end().empty() && status.disruption().empty()) return;
  *OrdersFor(cluster, attempt_id).mutable_pod() = status;
}

}  // namespace buildml::server
