// One attempt as a cluster's controller sees it, with no I/O and no clock.

#ifndef AGENT_CLUSTER_LOGIC_POD_ATTEMPT_H_
#define AGENT_CLUSTER_LOGIC_POD_ATTEMPT_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "agent/cluster/kube/api_reply.h"
#include "agent/cluster/logic/pod_state.h"
#include "buildml/v1/agent.pb.h"

namespace buildml::agent {

// A call to the API server about one attempt.
struct PodCall {
  // The most urgent comes first. The kubelet backs off from a Pod whose Secret is late, and a
  // deletion frees room for the next Pod.
  enum class Kind { kCreateSecret, kDeletePod, kForceDeletePod, kGetPod, kCreatePod };

  Kind kind = Kind::kCreatePod;
  std::string pod_name;
  // For the two creations.
  std::shared_ptr<const v1::Assignment> order;
  CacheCopies caches;
  std::string pod_uid;
};

struct PodAnswer {
  kube::ApiReply reply;
  // Of the Pod that was created or got.
  std::string pod_uid;
  // Set if the order cannot become a Pod that starts, so that another try is of no use.
  std::optional<v1::Outcome> failure;
};

// The Pod is made first, and then its Secret, which the Pod owns. So no crash can leave a Secret
// behind, and a Pod that nobody has finished making cannot start. Not thread-safe.
class PodAttempt {
 public:
  // An attempt with no Pod yet.
  PodAttempt(const v1::Assignment& order, CacheCopies caches);
  // An attempt that an earlier controller began. OnPod must follow.
  explicit PodAttempt(const PodState& pod);

  // The server's orders.
  void OnOrderRepeated(const v1::Assignment& order);
  void Stop();
  void Forget();
  // Call it before Forget. A Pod that has ended by itself is about to exit, so the next may have
  // its copies of caches, and waits for their locks. Any other keeps them until it is gone.
  void ReleaseCaches() { has_released_caches_ |= !is_stopped_ && !end_; }

  // The Pod as a list or a watch gave it.
  void OnPod(PodState pod, bool deleted, absl::Time now);
  // A list lacks the Pod. It may have begun before the Pod was made, so the API server is asked.
  void OnUnlisted();
  // The answer to the call that Begin returned.
  void OnAnswer(const PodAnswer& answer, absl::Time now);
  // Ends the attempt if the time has come. Call it after each of the above, and now and then.
  // `others_start`: a Pod has started since this one was ordered, which shows that the operator's
  // settings work. Returns whether it ended the attempt for a fault in those.
  bool Review(bool others_start, absl::Time now);

  // The call that is due, if any. Only one is under way at a time.
  std::optional<PodCall::Kind> DueCall(bool node_is_ready, absl::Time now) const;
  PodCall Begin(PodCall::Kind kind);

  v1::AttemptReport Report() const;

  const std::string& id() const { return id_; }
  const CacheCopies& caches() const { return caches_; }
  bool has_released_caches() const { return has_released_caches_; }
  // Null until a list or a watch has given it.
  const PodState* pod() const { return pod_ ? &*pod_ : nullptr; }
  bool is_forgotten() const { return is_forgotten_; }
  bool has_run() const { return has_run_; }
  bool has_no_pod() const {
    return existence_ == Existence::kNotMade || existence_ == Existence::kGone;
  }
  // Whether nothing is left to do.
  bool is_finished() const { return is_forgotten_ && has_no_pod() && !call_; }
  // Whether the Pod should have gone by now.
  bool IsOverdue(absl::Time now) const;

 private:
  enum class Existence {
    kNotMade,
    // A creation is under way, or its answer was lost.
    kUnknown,
    kExists,
    kGone,
  };
  enum class SecretState {
    kUnknown,
    // It was there already, and may be that of an earlier Pod of this name, which is about to go.
    kFound,
    kMade,
  };

  std::optional<v1::Outcome> Judge(absl::Time now);
  void OnPodFound(const std::string& uid);
  void OnCreationFailed(const kube::ApiReply& reply, absl::Time now);
  void RetryLater(absl::Time now);
  void End(v1::Outcome outcome);

  const std::string id_;
  const std::string pod_name_;
  int64_t execution_id_ = 0;
  v1::Grant grant_;
  CacheCopies caches_;
  // Kept, with its credential, only until the Secret is made.
  std::shared_ptr<const v1::Assignment> order_;

  bool is_stopped_ = false;
  bool is_forgotten_ = false;
  bool has_released_caches_ = false;
  // The last report, which no later news changes.
  std::optional<v1::AttemptReport> end_;

  Existence existence_ = Existence::kNotMade;
  SecretState secret_ = SecretState::kUnknown;
  std::string uid_;
  std::optional<PodState> pod_;
  // Whether both containers have been seen to start.
  bool has_run_ = false;
  // Since when the Pod has been terminating, its agent has been gone, and it has had an obstacle.
  std::optional<absl::Time> terminating_since_;
  std::optional<absl::Time> agent_ended_since_;
  std::optional<absl::Time> obstacle_since_;

  // The call under way, and what `uid_` was when it began.
  std::optional<PodCall::Kind> call_;
  std::string call_uid_;
  bool needs_get_ = false;
  bool was_deleted_ = false;
  bool was_forced_ = false;
  int failures_ = 0;
  absl::Time retry_time_ = absl::InfinitePast();
  absl::Time secret_check_time_ = absl::InfinitePast();
  // Why the last creation failed.
  std::string refusal_;
};

}  // namespace buildml::agent

#endif  // AGENT_CLUSTER_LOGIC_POD_ATTEMPT_H_
