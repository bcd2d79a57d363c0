// What each agent has been given, and so may touch. It is learned from the agents' streams, so the
// calls that move logs, files and source never wait for the scheduler.
//
// A Pod is an agent of its own here, with one attempt. Its cluster's controller has that attempt
// too, but may only report on it.

#ifndef SERVER_AGENTS_ASSIGNMENTS_H_
#define SERVER_AGENTS_ASSIGNMENTS_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "buildml/v1/agent.pb.h"
#include "server/access/auth/tokens.h"
#include "server/compile/attempt_access.h"
#include "server/footprint/interner.h"

namespace buildml::server {

// Thread-safe.
class Assignments {
 public:
  Assignments(Readers& readers, Loop& loop) : readers_(readers), loop_(loop) {}

  // Registers a new stream whose first message is `first`. Of the attempts that it reports, the
  // agent keeps access to those that the database says are its own. If this succeeds, OnClosed must
  // follow.
  absl::Status OnHello(const Caller& caller, const v1::AttachRequest& first);
  // Gives the agent access to the attempts that `orders` start, and takes it away for those that
  // they forget. Call it before the orders are sent.
  void OnOrders(TokenId token, const v1::AttachResponse& orders);
  // Cleans an agent's message for the scheduler. A report on an attempt that is not the agent's own
  // loses its execution id, so that the scheduler stops the attempt and takes no result from it. An
  // outcome with an output that the agent may not name (see MayName) becomes a host fault.
  void DisownOthers(TokenId token, v1::AttachRequest& message);
  void OnClosed(TokenId token);

  // Each check says whether the calling agent's attempts give it access. They fail with
  // kPermissionDenied, or kUnavailable if the agent has yet to attach and report its attempts.
  absl::Status CheckAnyAttempt(const Caller& caller) const;
  absl::Status CheckAttempt(const Caller& caller, const std::string& attempt_id) const;
  absl::Status CheckInput(const Caller& caller, const std::string& sha256) const;
  absl::Status CheckSource(const Caller& caller, const v1::FetchSourceRequest& request) const;
  // As CheckAttempt, and gives the attempt's execution.
  absl::StatusOr<ExecutionId> ExecutionOf(const Caller& caller,
                                          const std::string& attempt_id) const;
  // As CheckAttempt, for an attempt of a job with `compile`.
  absl::StatusOr<compile::AttemptFacts> CompileFacts(const Caller& caller,
                                                     const std::string& attempt_id) const;
  // Whether the caller is the controller that was ordered to make the attempt's Pod.
  bool MakesPodFor(const Caller& caller, const std::string& attempt_id) const;

  // Whether each of the caller's attempts may name the blob as an output without sending it.
  absl::StatusOr<bool> MayName(const Caller& caller, const std::string& sha256);
  // An agent earns the right to name any other blob by sending all of it. These three track such an
  // upload, from its first byte to its last.
  void OnUploadBegun(const Caller& caller, const std::string& sha256);
  bool HasBegunUpload(const Caller& caller, const std::string& sha256) const;
  absl::Status OnUploaded(const Caller& caller, const std::vector<std::string>& digests);

 private:
  struct Given {
    Given(const std::string& attempt_id, int64_t execution_id, const v1::JobSpec& spec);

    ExecutionId execution;
    std::string repository;
    std::string scope;
    std::optional<compile::AttemptFacts> compile_facts;
    SharedStringSet inputs;
    // The blobs that this attempt has been found free to name as outputs. The answer is kept
    // because it could change, as when another repository makes the blob meanwhile.
    absl::flat_hash_set<std::string> may_name;
    absl::flat_hash_set<std::string> uploads_begun;
    // The git object ids that the attempt may fetch, by mirror.
    std::map<std::string, SharedStringSet> sources;
  };
  using Attempts = std::map<std::string, Given>;
  struct AgentEntry {
    Attempts attempts;
    // The ids of the attempts whose Pods the agent makes.
    absl::flat_hash_set<std::string> pods;
    int streams = 0;
    // For a Pod: whether the scheduler has given it the attempt, and has not taken it away. Another
    // Pod may have the same credential, so this one has no access until then.
    bool accepted = false;
  };

  absl::Status Check(const Caller& caller, absl::string_view refusal,
                     const std::function<bool(const std::string&, const Given&)>& allows) const;
  // The error for a call of a Pod that has no accepted stream.
  absl::Status RefuseUnattachedPod(const Caller& caller) const;

  // Calls `visit` for each attempt of the agent with this token, with `mutex_` held.
  void ForEachAttempt(TokenId token, absl::FunctionRef<void(const std::string&, Given&)> visit);
  absl::StatusOr<bool> AttemptMayName(TokenId token, const std::string& attempt_id,
                                      const std::string& sha256);

  Readers& readers_;
  Loop& loop_;
  mutable absl::Mutex mutex_;
  std::map<TokenId, AgentEntry> agents_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace buildml::server

#endif  // SERVER_AGENTS_ASSIGNMENTS_H_
