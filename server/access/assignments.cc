#include "server/access/assignments.h"

#include "absl/algorithm/container.h"
#include "server/scheduler/pools.h"
#include "server/store/executions.h"

namespace buildml::server {
namespace {

absl::StatusOr<bool> WasGiven(Database& database, const std::string& agent,
                              const v1::AttemptReport& report) {
  const absl::StatusOr<records::ExecutionRecord> execution =
      ReadExecution(database, ExecutionId{report.execution_id()});
  if (absl::IsNotFound(execution.status())) return false;
  RETURN_IF_ERROR(execution.status());
  return absl::c_any_of(execution->attempts(), [&](const v1::Attempt& attempt) {
    return attempt.id() == report.attempt_id() && attempt.agent() == agent &&
           // One that the agent itself reported as ended is over for good.
           (!attempt.has_outcome() || attempt.outcome().failure() == v1::FAILURE_KIND_AGENT_LOST ||
            attempt.outcome().failure() == v1::FAILURE_KIND_CANCELLED);
  });
}

// An attempt names its agent only, and that name may since have passed to a host in another pool.
bool MayRunIn(const v1::JobSpec& spec, const std::string& pool) {
  const auto& pools = spec.requirements().pools();
  return IsForkScope(spec.scope()) == (pool == kForkPool) &&
         (pools.empty() || absl::c_linear_search(pools, pool));
}

}  // namespace

Assignments::Given::Given(const v1::JobSpec& spec) {
  for (const v1::File& file : spec.inputs()) inputs.insert(file.sha256());
  for (const v1::Checkout& checkout : spec.checkouts()) {
    absl::flat_hash_set<std::string>& ids = sources[checkout.mirror()];
    ids.insert({checkout.commit(), checkout.snapshot()});
    for (const v1::Tag& tag : checkout.tags()) ids.insert(tag.object_id());
  }
}

absl::Status Assignments::OnHello(const Caller& caller, const v1::AttachRequest& first) {
  RETURN_IF_ERROR(tokens_.CheckIsAgent(caller, first.hello()));
  const std::string& agent = first.hello().name();
  Attempts attempts;
  RETURN_IF_ERROR(readers_.Read([&](Database& database) -> absl::Status {
    for (const v1::AttemptReport& report : first.attempts()) {
      ASSIGN_OR_RETURN(const bool is_own, WasGiven(database, agent, report));
      if (!is_own) continue;
      ASSIGN_OR_RETURN(const records::ExecutionPlan plan,
                       ReadExecutionPlan(database, ExecutionId{report.execution_id()}));
      if (MayRunIn(plan.spec(), caller.pool))
        attempts.try_emplace(report.attempt_id(), plan.spec());
    }
    return absl::OkStatus();
  }));
  const std::scoped_lock lock(mutex_);
  Holder& holder = holders_[{caller.token, agent}];
  // An earlier stream that is still open may be the one that stays.
  if (holder.streams++ > 0) attempts.merge(holder.attempts);
  holder.attempts = std::move(attempts);
  return absl::OkStatus();
}

void Assignments::OnOrders(TokenId token, const std::string& agent,
                           const v1::AttachResponse& orders) {
  const std::scoped_lock lock(mutex_);
  const auto holder = holders_.find({token, agent});
  if (holder == holders_.end()) return;
  for (const v1::Assignment& order : orders.start()) {
    holder->second.attempts.try_emplace(order.attempt_id(), order.spec());
  }
  for (const std::string& id : orders.forget()) holder->second.attempts.erase(id);
}

void Assignments::DisownOthers(TokenId token, const std::string& agent,
                               v1::AttachRequest& message) const {
  const std::scoped_lock lock(mutex_);
  const Attempts& own = holders_.at({token, agent}).attempts;
  for (v1::AttemptReport& report : *message.mutable_attempts()) {
    if (!own.contains(report.attempt_id())) report.clear_execution_id();
  }
}

void Assignments::OnClosed(TokenId token, const std::string& agent) {
  const std::scoped_lock lock(mutex_);
  const std::pair key(token, agent);
  if (--holders_.at(key).streams == 0) holders_.erase(key);
}

absl::Status Assignments::CheckAnyAttempt(const Caller& caller) const {
  return Check(caller, "the agent has no attempt", [](const auto&, const auto&) { return true; });
}

absl::Status Assignments::CheckAttempt(const Caller& caller, const std::string& attempt_id) const {
  return Check(caller, "the attempt is not this agent's",
               [&](const std::string& id, const Given&) { return id == attempt_id; });
}

absl::Status Assignments::CheckInput(const Caller& caller, const std::string& sha256) const {
  return Check(caller, "none of this agent's attempts takes that file",
               [&](const auto&, const Given& given) { return given.inputs.contains(sha256); });
}

absl::Status Assignments::CheckSource(const Caller& caller,
                                      const v1::FetchSourceRequest& request) const {
  const auto has_all = [&request](const std::string&, const Given& given) {
    const auto ids = given.sources.find(request.mirror());
    return ids != given.sources.end() && absl::c_all_of(request.wants(), [&](const auto& id) {
             return ids->second.contains(id);
           });
  };
  return Check(caller, "none of this agent's attempts has that source", has_all);
}

absl::Status Assignments::Check(
    const Caller& caller, absl::string_view refusal,
    const std::function<bool(const std::string&, const Given&)>& allows) const {
  absl::flat_hash_set<std::string> attached;
  {
    const std::scoped_lock lock(mutex_);
    for (auto holder = holders_.lower_bound({caller.token, ""});
         holder != holders_.end() && holder->first.first == caller.token; ++holder) {
      for (const auto& [id, given] : holder->second.attempts) {
        if (allows(id, given)) return absl::OkStatus();
      }
      attached.insert(holder->first.second);
    }
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> agents, tokens_.AgentsBehind(caller));
  if (absl::c_all_of(agents, [&](const std::string& name) { return attached.contains(name); })) {
    return absl::PermissionDeniedError(refusal);
  }
  return absl::UnavailableError("the agent has yet to attach and report its attempts");
}

}  // namespace buildml::server
