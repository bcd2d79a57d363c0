#include "agent/cluster/logic/pod_attempt.h"

#include <algorithm>
#include <utility>

#include "agent/cluster/logic/verdicts.h"
#include "agent/cluster/manifest/pod.h"
#include "common/api/terms.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// How long past its grace period a Pod may take to go.
constexpr absl::Duration kTerminationSlack = absl::Seconds(30);
// The kubelet names an eviction only once all containers have ended, so the Pod's phase is awaited
// for this long after its agent's end.
constexpr absl::Duration kPhasePatience = absl::Seconds(15);
constexpr absl::Duration kFirstRetryPause = absl::Milliseconds(500);
constexpr absl::Duration kLongestRetryPause = absl::Seconds(10);
constexpr absl::Duration kSecretCheckInterval = absl::Seconds(30);

// Older kubelets give a pull's error only until they back off from it.
void KeepPullError(const ContainerState& before, ContainerState& container) {
  if (container.reason == "ImagePullBackOff" && before.reason == "ErrImagePull") container = before;
}

}  // namespace

PodAttempt::PodAttempt(const v1::Assignment& order, CacheCopies caches)
    : id_(order.attempt_id()),
      pod_name_(PodName(id_)),
      execution_id_(order.execution_id()),
      grant_(order.grant()),
      caches_(std::move(caches)),
      order_(std::make_shared<v1::Assignment>(order)) {}

PodAttempt::PodAttempt(const PodState& pod)
    : id_(pod.attempt_id),
      pod_name_(pod.name),
      execution_id_(pod.execution_id),
      grant_(pod.grant) {}

void PodAttempt::OnOrderRepeated(const v1::Assignment& order) {
  if (is_forgotten_) {
    // The server wants it after all, as when it was restored. It must hear that the Pod is lost.
    is_forgotten_ = false;
    is_stopped_ = true;
    End(Failure(v1::FAILURE_KIND_AGENT_LOST, "the Pod " + pod_name_ + " was deleted"));
  }
  if (!end_ && !is_stopped_ && secret_ != SecretState::kMade)
    order_ = std::make_shared<v1::Assignment>(order);
}

void PodAttempt::Stop() {
  if (!std::exchange(is_stopped_, true)) retry_time_ = absl::InfinitePast();
  order_ = nullptr;
}

void PodAttempt::Forget() {
  Stop();
  is_forgotten_ = true;
}

void PodAttempt::OnPod(PodState pod, bool deleted, absl::Time now) {
  OnPodFound(pod.uid);
  if (deleted) existence_ = Existence::kGone;
  if (pod_) {
    KeepPullError(pod_->agent, pod.agent);
    KeepPullError(pod_->job, pod.job);
  }
  // Another controller may have made the Pod, with other copies.
  if (!pod.attempt_id.empty()) caches_ = pod.caches;
  if (pod.is_terminating && !terminating_since_) terminating_since_ = now;
  if (pod.agent.has_started) {
    secret_ = SecretState::kMade;
    order_ = nullptr;
    refusal_.clear();
  }
  has_run_ = has_run_ || (pod.agent.has_started && pod.job.has_started);
  pod_ = std::move(pod);
}

void PodAttempt::OnPodFound(const std::string& uid) {
  if (!uid_.empty() && uid != uid_) {
    // A creation that was repeated or delayed has made a second Pod, after the first was deleted.
    // The server gives the order to one Pod only, so this one is good for nothing but deletion.
    End(Failure(v1::FAILURE_KIND_AGENT_LOST, "the Pod " + pod_name_ + " was deleted"));
    pod_.reset();
    terminating_since_.reset();
    was_deleted_ = was_forced_ = false;
  }
  if (uid_.empty()) {
    refusal_.clear();
    retry_time_ = absl::InfinitePast();
  }
  uid_ = uid;
  existence_ = Existence::kExists;
}

void PodAttempt::OnUnlisted() {
  if (existence_ == Existence::kExists) needs_get_ = true;
}

std::optional<PodCall::Kind> PodAttempt::DueCall(bool node_is_ready, absl::Time now) const {
  using Kind = PodCall::Kind;
  if (call_ || now < retry_time_ || existence_ == Existence::kGone) return std::nullopt;
  if (needs_get_) return Kind::kGetPod;
  if (is_stopped_) {
    if (existence_ == Existence::kNotMade) return std::nullopt;
    if (!was_deleted_ && !terminating_since_) return Kind::kDeletePod;
    // On a node that works, the Pod may still hold devices, which forcing it away would only hide.
    if (!was_forced_ && IsOverdue(now) && !node_is_ready) return Kind::kForceDeletePod;
  }
  if (order_ == nullptr || terminating_since_) return std::nullopt;
  if (existence_ != Existence::kExists) return Kind::kCreatePod;
  if (secret_ == SecretState::kUnknown) return Kind::kCreateSecret;
  const bool is_bound = pod_ && !pod_->node.empty();
  return is_bound && now >= secret_check_time_ ? std::optional(Kind::kCreateSecret) : std::nullopt;
}

PodCall PodAttempt::Begin(PodCall::Kind kind) {
  call_ = kind;
  call_uid_ = uid_;
  if (kind == PodCall::Kind::kGetPod) needs_get_ = false;
  return {.kind = kind, .pod_name = pod_name_, .order = order_, .caches = caches_, .pod_uid = uid_};
}

void PodAttempt::OnAnswer(const PodAnswer& answer, absl::Time now) {
  using Kind = PodCall::Kind;
  const Kind kind = *std::exchange(call_, std::nullopt);
  const kube::ApiReply& reply = answer.reply;
  if (reply.ok()) failures_ = 0;
  // The watch may have overtaken the answer, and is then the better informed.
  if (uid_ != call_uid_) return;
  switch (kind) {
    case Kind::kCreatePod:
      if (answer.failure) return End(*answer.failure);
      if (reply.ok()) return OnPodFound(answer.pod_uid);
      if (reply.already_exists() || reply.is_inconclusive()) existence_ = Existence::kUnknown;
      needs_get_ = reply.already_exists();
      if (!needs_get_) OnCreationFailed(reply, now);
      return;
    case Kind::kCreateSecret:
      if (secret_ == SecretState::kMade) return;
      if (answer.failure) return End(*answer.failure);
      if (!reply.ok() && !reply.already_exists()) return OnCreationFailed(reply, now);
      refusal_.clear();
      secret_ = reply.ok() ? SecretState::kMade : SecretState::kFound;
      secret_check_time_ = now + kSecretCheckInterval;
      if (reply.ok()) order_ = nullptr;
      return;
    case Kind::kGetPod:
      if (reply.not_found()) {
        existence_ = Existence::kGone;
      } else if (!reply.ok()) {
        needs_get_ = true;
        RetryLater(now);
      } else if (uid_.empty()) {
        OnPodFound(answer.pod_uid);
      }
      return;
    case Kind::kDeletePod:
    case Kind::kForceDeletePod:
      if (reply.not_found()) {
        // A Pod that appears all the same, from a delayed creation, is deleted in its turn.
        existence_ = Existence::kGone;
      } else if (reply.ok()) {
        // Being kExists has a list that lacks the Pod end the wait for the watch.
        if (existence_ == Existence::kUnknown) existence_ = Existence::kExists;
        (kind == Kind::kDeletePod ? was_deleted_ : was_forced_) = true;
      } else {
        RetryLater(now);
      }
      return;
  }
}

void PodAttempt::OnCreationFailed(const kube::ApiReply& reply, absl::Time now) {
  refusal_ = Shorten(reply.message, 1000);
  if (!is_stopped_) RetryLater(now);
}

void PodAttempt::RetryLater(absl::Time now) {
  retry_time_ =
      now + std::min(kFirstRetryPause * (1 << std::min(failures_, 10)), kLongestRetryPause);
  ++failures_;
}

bool PodAttempt::IsOverdue(absl::Time now) const {
  return terminating_since_ && now > *terminating_since_ + pod_->grace + kTerminationSlack;
}

bool PodAttempt::Review(bool others_start, absl::Time now) {
  if (end_ || is_forgotten_) return false;
  const std::optional<v1::Outcome> outcome = Judge(now);
  if (!outcome) return false;
  if (!pod_ || !IsOperatorsFault(*pod_, *outcome)) {
    End(*outcome);
    return false;
  }
  if (others_start) {
    End(NodeFault(v1::FAILURE_KIND_UNSPECIFIED, outcome->message()));
    return false;
  }
  // The loss of a Pod that never started costs no retry. The server believes it only once the Pod's
  // agent is gone, so the Pod is deleted unasked.
  End(Failure(v1::FAILURE_KIND_AGENT_LOST, outcome->message()));
  Stop();
  return true;
}

// The Pod's agent exits only once the server has its outcome, or when it has none to give. So the
// attempt is never ended here while that agent could still do better.
std::optional<v1::Outcome> PodAttempt::Judge(absl::Time now) {
  const bool is_gone = existence_ == Existence::kGone;
  const bool is_over = is_gone || IsOverdue(now) || (pod_ && pod_->has_ended);
  if (is_stopped_) {
    if (!is_over && (existence_ != Existence::kNotMade || call_)) return std::nullopt;
    return Failure(v1::FAILURE_KIND_CANCELLED, "cancelled");
  }
  if (is_over) return OutcomeOfEndedPod(pod_.value_or(PodState{.name = pod_name_}), is_gone);
  if (!pod_ || pod_->is_terminating) return std::nullopt;
  if (pod_->agent.stage == ContainerState::Stage::kEnded) {
    if (!agent_ended_since_) agent_ended_since_ = now;
    if (now < *agent_ended_since_ + kPhasePatience) return std::nullopt;
    return OutcomeOfEndedPod(*pod_, false);
  }
  std::optional<Obstacle> obstacle = FindObstacle(*pod_);
  if (!obstacle) {
    obstacle_since_.reset();
    return std::nullopt;
  }
  if (!obstacle_since_) obstacle_since_ = now;
  if (now < *obstacle_since_ + obstacle->patience) return std::nullopt;
  return std::move(obstacle->outcome);
}

void PodAttempt::End(v1::Outcome outcome) {
  if (end_) return;
  v1::AttemptReport report = Report();
  report.set_phase(v1::ATTEMPT_PHASE_ENDED);
  *report.mutable_outcome() = std::move(outcome);
  v1::PodStatus& status = *report.mutable_pod();
  status.clear_wait();
  status.clear_reason();
  // The kubelet of a lost node may have started the Pod and not said so. The server knows of that.
  status.set_never_started(!has_run_);
  end_ = std::move(report);
  order_ = nullptr;
}

v1::AttemptReport PodAttempt::Report() const {
  if (end_) return *end_;
  v1::AttemptReport report;
  report.set_attempt_id(id_);
  report.set_execution_id(execution_id_);
  *report.mutable_grant() = grant_;
  // The server repeats the order of an attempt that is still ASSIGNED, which gives a controller
  // that has just started the credential for a Secret that the last one did not get to make.
  report.set_phase(secret_ == SecretState::kUnknown ? v1::ATTEMPT_PHASE_ASSIGNED
                                                    : v1::ATTEMPT_PHASE_SETUP);
  v1::PodStatus& status = *report.mutable_pod();
  if (pod_) status = StatusOf(*pod_);
  status.set_name(pod_name_);
  if (!refusal_.empty()) {
    // A Pod that has a node lacks only its Secret. The server bounds no other wait of such a Pod.
    status.set_wait(status.node().empty() ? v1::POD_WAIT_CREATION : v1::POD_WAIT_CONTAINERS);
    status.set_reason(refusal_);
  }
  return report;
}

}  // namespace buildml::agent
