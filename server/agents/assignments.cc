#include "server/agents/assignments.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/interruptions.h"
#include "common/api/reports.h"
#include "server/scheduler/pools.h"
#include "server/storage/db/blob_owners.h"
#include "server/storage/db/executions.h"

namespace buildml::server {
namespace {

absl::StatusOr<bool> WasGiven(Database& database, const std::string& agent, bool in_cluster,
                              const v1::AttemptReport& report) {
  const absl::StatusOr<records::ExecutionRecord> execution =
      ReadExecution(database, ExecutionId{report.execution_id()});
  if (absl::IsNotFound(execution.status())) return false;
  RETURN_IF_ERROR(execution.status());
  return absl::c_any_of(AttemptsAndHelpers(*execution), [&](const v1::Attempt* given) {
    const v1::Attempt& attempt = *given;
    return attempt.id() == report.attempt_id() && attempt.agent() == agent &&
           attempt.grant().has_pod() == in_cluster &&
           // Counts an attempt that is under way, lost or stopped. Any other outcome came from
           // the agent itself, so that attempt is over for good.
           (!attempt.has_outcome() || attempt.outcome().failure() == v1::FAILURE_KIND_AGENT_LOST ||
            attempt.outcome().failure() == v1::FAILURE_KIND_CANCELLED ||
            WasInterrupted(attempt.outcome()));
  });
}

// Whether the scheduler could still give the attempt to this Pod.
absl::StatusOr<bool> IsOpenToPod(Database& database, const PodCaller& pod) {
  const absl::StatusOr<records::ExecutionRecord> execution =
      ReadExecution(database, ExecutionId{pod.execution_id});
  if (absl::IsNotFound(execution.status())) return false;
  RETURN_IF_ERROR(execution.status());
  const auto& instances = execution->pod_instances();
  const v1::Attempt* const attempt =
      compile::FindAttemptOrHelper(execution->attempts(), pod.attempt_id);
  return attempt != nullptr && !execution->has_outcome() &&
         (!attempt->has_outcome() || attempt->outcome().failure() == v1::FAILURE_KIND_AGENT_LOST) &&
         !absl::c_linear_search(execution->disowned_attempt_ids(), pod.attempt_id) &&
         (!instances.contains(pod.attempt_id) || instances.at(pod.attempt_id) == pod.instance);
}

// Whether the job may run in `pool`. An attempt records only its agent's name, which may since have
// passed to a host in another pool.
bool MayRunIn(const v1::JobSpec& spec, const std::string& pool) {
  const auto& pools = spec.requirements().pools();
  return IsForkScope(spec.scope()) == (pool == kForkPool) &&
         !absl::c_linear_search(spec.requirements().barred_pools(), pool) &&
         (pools.empty() || absl::c_linear_search(pools, pool));
}

std::vector<absl::string_view> DigestsOfInputs(const v1::JobSpec& spec) {
  std::vector<absl::string_view> digests;
  digests.reserve(spec.inputs_size());
  for (const v1::File& file : spec.inputs()) digests.emplace_back(file.sha256());
  return digests;
}

}  // namespace

Assignments::Given::Given(const std::string& attempt_id, int64_t execution_id,
                          const v1::JobSpec& spec)
    : execution(ExecutionId{execution_id}),
      repository(spec.repository()),
      scope(spec.scope()),
      compile_facts(compile::AttemptFacts::Of(attempt_id, execution_id, spec)),
      inputs(DigestsOfInputs(spec)) {
  std::map<std::string, std::vector<absl::string_view>> by_mirror;
  for (const v1::Checkout& checkout : spec.checkouts()) {
    std::vector<absl::string_view>& ids = by_mirror[checkout.mirror()];
    ids.insert(ids.end(), {checkout.commit(), checkout.snapshot(), checkout.verbatim_tree()});
    for (const v1::Tag& tag : checkout.tags()) ids.emplace_back(tag.object_id());
  }
  for (const auto& [mirror, ids] : by_mirror) sources.try_emplace(mirror, ids);
}

absl::Status Assignments::OnHello(const Caller& caller, const v1::AttachRequest& first) {
  const bool is_pod = caller.role == Role::kPod;
  const bool is_controller = first.host().has_cluster();
  if (!is_pod && caller.agent != first.hello().name()) {
    return absl::PermissionDeniedError(
        absl::StrCat("the token \"", caller.name, "\" is not that of an agent with this name"));
  }
  Attempts attempts;
  absl::flat_hash_set<std::string> pods;
  RETURN_IF_ERROR(readers_.Read([&](Database& database) -> absl::Status {
    for (const v1::AttemptReport& report : first.attempts()) {
      ASSIGN_OR_RETURN(const bool is_own,
                       WasGiven(database, caller.agent, is_pod || is_controller, report));
      if (!is_own) continue;
      ASSIGN_OR_RETURN(const records::ExecutionPlan plan,
                       ReadExecutionPlan(database, ExecutionId{report.execution_id()}));
      if (!MayRunIn(plan.spec(), caller.pool)) continue;
      const std::string& id = report.attempt_id();
      if (is_controller) {
        pods.insert(id);
      } else {
        attempts.try_emplace(id, id, report.execution_id(), plan.spec());
      }
    }
    return absl::OkStatus();
  }));
  const absl::MutexLock lock(&mutex_);
  AgentEntry& entry = agents_[caller.token];
  // If an earlier stream is still open, keeps its attempts too, since the scheduler may refuse the
  // new stream and keep that one.
  if (entry.streams++ > 0) {
    attempts.merge(entry.attempts);
    pods.merge(entry.pods);
  }
  entry.attempts = std::move(attempts);
  entry.pods = std::move(pods);
  return absl::OkStatus();
}

void Assignments::OnOrders(TokenId token, const v1::AttachResponse& orders) {
  const absl::MutexLock lock(&mutex_);
  const auto found = agents_.find(token);
  if (found == agents_.end()) return;
  AgentEntry& entry = found->second;
  for (const v1::Assignment& order : orders.start()) {
    const std::string& id = order.attempt_id();
    if (order.pod_credential().empty()) {
      entry.attempts.try_emplace(id, id, order.execution_id(), order.spec());
    } else {
      entry.pods.insert(id);
    }
  }
  for (const std::string& id : orders.forget()) {
    entry.attempts.erase(id);
    entry.pods.erase(id);
  }
  entry.accepted = (entry.accepted || orders.has_welcome()) && orders.forget().empty();
}

void Assignments::DisownOthers(TokenId token, v1::AttachRequest& message) {
  for (v1::AttemptReport& report : *message.mutable_attempts()) {
    if (const absl::MutexLock lock(&mutex_);
        !agents_.at(token).attempts.contains(report.attempt_id())) {
      if (agents_.at(token).pods.contains(report.attempt_id())) continue;
      report.clear_execution_id();
      continue;
    }
    for (const v1::File* file : BlobsOf(report.outcome())) {
      if (AttemptMayName(token, report.attempt_id(), file->sha256()).value_or(false)) continue;
      *report.mutable_outcome() =
          Failure(v1::FAILURE_KIND_HOST_FAULT,
                  absl::StrCat("the output ", file->path(), " did not reach the server"));
      break;
    }
  }
}

void Assignments::OnClosed(TokenId token) {
  const absl::MutexLock lock(&mutex_);
  if (--agents_.at(token).streams == 0) agents_.erase(token);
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

absl::StatusOr<ExecutionId> Assignments::ExecutionOf(const Caller& caller,
                                                     const std::string& attempt_id) const {
  ExecutionId execution{};
  RETURN_IF_ERROR(Check(caller, "the attempt is not this agent's",
                        [&](const std::string& id, const Given& given) {
                          execution = given.execution;
                          return id == attempt_id;
                        }));
  return execution;
}

absl::StatusOr<compile::AttemptFacts> Assignments::CompileFacts(
    const Caller& caller, const std::string& attempt_id) const {
  std::optional<compile::AttemptFacts> facts;
  RETURN_IF_ERROR(Check(caller, "the attempt is not this agent's, or its job has no `compile`",
                        [&](const std::string& id, const Given& given) {
                          if (id == attempt_id) facts = given.compile_facts;
                          return facts.has_value();
                        }));
  return *std::move(facts);
}

bool Assignments::MakesPodFor(const Caller& caller, const std::string& attempt_id) const {
  const absl::MutexLock lock(&mutex_);
  const auto entry = agents_.find(caller.token);
  return entry != agents_.end() && entry->second.pods.contains(attempt_id);
}

absl::Status Assignments::RefuseUnattachedPod(const Caller& caller) const {
  ASSIGN_OR_RETURN(const bool is_open, readers_.Get(IsOpenToPod, caller.pod));
  return is_open ? absl::UnavailableError("the Pod has yet to attach")
                 : absl::PermissionDeniedError("the attempt has ended, or is another Pod's");
}

absl::Status Assignments::Check(
    const Caller& caller, absl::string_view refusal,
    const std::function<bool(const std::string&, const Given&)>& allows) const {
  absl::ReleasableMutexLock lock(&mutex_);
  const auto entry = agents_.find(caller.token);
  if (caller.role == Role::kPod && (entry == agents_.end() || !entry->second.accepted)) {
    lock.Release();
    return RefuseUnattachedPod(caller);
  }
  if (entry == agents_.end()) {
    return caller.role == Role::kAgent
               ? absl::UnavailableError("the agent has yet to attach and report its attempts")
               : absl::PermissionDeniedError(refusal);
  }
  for (const auto& [id, given] : entry->second.attempts) {
    if (allows(id, given)) return absl::OkStatus();
  }
  return absl::PermissionDeniedError(refusal);
}

absl::StatusOr<bool> Assignments::MayName(const Caller& caller, const std::string& sha256) {
  std::vector<std::string> ids;
  ForEachAttempt(caller.token, [&ids](const std::string& id, Given&) { ids.push_back(id); });
  bool all = true;
  for (const std::string& id : ids) {
    ASSIGN_OR_RETURN(const bool may, AttemptMayName(caller.token, id, sha256));
    all = all && may;
  }
  return all;
}

absl::StatusOr<bool> Assignments::AttemptMayName(TokenId token, const std::string& attempt_id,
                                                 const std::string& sha256) {
  // `namer` stays unset, and the blob is allowed, if it is an input or was allowed before, or if
  // the attempt has been forgotten meanwhile and so can name nothing more.
  std::optional<BlobNamer> namer;
  ForEachAttempt(token, [&](const std::string& id, const Given& given) {
    if (id != attempt_id || given.inputs.contains(sha256) || given.may_name.contains(sha256))
      return;
    namer = {static_cast<int64_t>(token), given.repository, given.scope};
  });
  if (!namer) return true;
  ASSIGN_OR_RETURN(const bool may, readers_.Get(MayNameBlob, *namer, sha256));
  ForEachAttempt(token, [&](const std::string& id, Given& given) {
    if (may && id == attempt_id) given.may_name.insert(sha256);
  });
  return may;
}

void Assignments::OnUploadBegun(const Caller& caller, const std::string& sha256) {
  ForEachAttempt(caller.token, [&sha256](const std::string&, Given& given) {
    given.uploads_begun.insert(sha256);
  });
}

bool Assignments::HasBegunUpload(const Caller& caller, const std::string& sha256) const {
  const auto has_begun = [&sha256](const std::string&, const Given& given) {
    return given.uploads_begun.contains(sha256);
  };
  return Check(caller, "", has_begun).ok();
}

absl::Status Assignments::OnUploaded(const Caller& caller,
                                     const std::vector<std::string>& digests) {
  // Records the upload in the database, since the server may restart between an upload and the
  // report that names it.
  return loop_.Call([&](LoopContext& ctx) {
    for (const std::string& sha256 : digests) {
      RETURN_IF_ERROR(
          RecordUpload(ctx.database, static_cast<int64_t>(caller.token), sha256, ctx.now));
    }
    return absl::OkStatus();
  });
}

void Assignments::ForEachAttempt(TokenId token,
                                 absl::FunctionRef<void(const std::string&, Given&)> visit) {
  const absl::MutexLock lock(&mutex_);
  const auto entry = agents_.find(token);
  if (entry == agents_.end()) return;
  for (auto& [id, given] : entry->second.attempts) visit(id, given);
}

}  // namespace buildml::server
