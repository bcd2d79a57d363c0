// How planning calls remotes without waiting for them. A job whose call has no answer yet is set
// aside, and planned again from the start once it has.

#ifndef SERVER_PLAN_JOBS_PLANNING_CALLS_H_
#define SERVER_PLAN_JOBS_PLANNING_CALLS_H_

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "buildml/v1/runs.pb.h"
#include "server/remotes/remote_calls.h"

namespace buildml::server {

// The name of the users who have one share of the workers with `run`, such as "the forks of vllm".
std::string ShareOwnerOf(const v1::Run& run);

// The name under which one token's calls for working trees count as a RemoteCalls::Caller. A
// working tree may bear any repository's name, so that cannot be it.
std::string CallersOfTrees(const std::string& token);

// Whether `status` stands for an answer that has yet to come. Annotate keeps that.
bool IsUnanswered(const absl::Status& status);

// The calls of one run's jobs. Not thread-safe.
class PlanningCalls {
 public:
  using Tickets = std::vector<std::shared_ptr<const RemoteCalls::Ticket>>;

  PlanningCalls(RemoteCalls& calls, const v1::Run& run);

  // Sets the `on_change` of the calls that are made from now on.
  void OnChange(std::function<void()> callback) { on_change_ = std::move(callback); }

  // Begins a pass at planning a job. `earlier` are the tickets that its last pass ended with.
  void BeginJob(const Tickets& earlier);
  // Ends the pass. If any answer was missing, returns the job's tickets: what the pass came to is
  // then void, and the job needs another once they are all done.
  Tickets EndJob();
  // Forgets the answers that no job holds, so that they are asked for afresh.
  void EndBatch() {
    of_batch_.clear();
    held_back_.clear();
  }
  // Repeats `pass` until it has had all its answers, and waits for them in between.
  absl::Status RunToEnd(absl::FunctionRef<absl::Status()> pass, const Cancelled& cancelled);

  // The answer to `call`, which needs a key and no owner, or an error for which IsUnanswered is
  // true. The call is made once for a batch. Its work may outlive the run, so must borrow nothing
  // of it.
  absl::StatusOr<std::string> Ask(RemoteCall call);

  // The tickets whose answers this pass has missed, in order.
  const Tickets& missed() const { return missed_; }
  // Has this pass miss `tickets` too, and returns true, unless they are all done.
  bool MissAgain(const Tickets& tickets);

 private:
  using ByKey = std::map<std::string, std::shared_ptr<const RemoteCalls::Ticket>>;

  RemoteCalls& calls_;
  // The name of the RemoteCalls::Caller that waits in RunToEnd.
  const std::string callers_;
  const std::string owner_;
  const bool is_fork_;
  std::function<void()> on_change_;
  bool blocks_ = false;
  ByKey of_batch_;
  // The calls of the batch that a job has missed. Their answers are kept from later jobs until that
  // one has its next pass, so that jobs which wait for the same thing stay in order.
  std::set<const RemoteCalls::Ticket*> held_back_;
  ByKey of_job_;
  Tickets missed_;
};

// Gathers the results of steps that do not depend on each other, so that a step whose answer has
// yet to come does not keep the calls of the others from being made.
class SideBySide {
 public:
  // Returns `status`, or OK in place of an unanswered one, which is kept for `status()`.
  absl::Status Add(absl::Status status) {
    if (!IsUnanswered(status)) return status;
    unanswered_ = std::move(status);
    return absl::OkStatus();
  }
  const absl::Status& status() const { return unanswered_; }

 private:
  absl::Status unanswered_;
};

}  // namespace buildml::server

#endif  // SERVER_PLAN_JOBS_PLANNING_CALLS_H_
