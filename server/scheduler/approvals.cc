// The part of Runs that makes jobs wait for a person.
//
// A job asks once it has been prepared, so that what it would do is known. The answer is then
// dropped: an approved job is prepared again, and goes on only if its subject is still the same.

#include "common/api/approvals.h"

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "server/scheduler/runs.h"

namespace buildml::server {
namespace {

constexpr size_t kMostWaitingNamed = 5;

std::string ApprovalWaitReason(const v1::Approval& approval, const std::string& description,
                               bool has_changed) {
  std::string reason = absl::StrCat("waiting for approval by ", ApproversPhrase(approval));
  if (approval.has_deadline_time()) {
    reason += absl::FormatTime(", until %F %T UTC", FromProto(approval.deadline_time()),
                               absl::UTCTimeZone());
  }
  if (has_changed) reason += "; it has changed since it was approved";
  return absl::StrCat(reason, "\nrequired by ", RuleSourcesPhrase(approval),
                      description.empty() ? "" : "\n", description);
}

absl::Status NoneAwaitsApproval(const Run& run, const std::vector<int>& jobs) {
  std::vector<std::string> others;
  for (int index = 0; index < run.size(); ++index) {
    if (AwaitsApproval(run.job(index).job())) others.push_back(run.job(index).job().name());
  }
  const v1::Job& first = run.job(jobs.front()).job();
  const std::string decision = DecisionPhrase(first.approval());
  return absl::FailedPreconditionError(absl::StrCat(
      first.name(), " does not wait for approval: ",
      decision.empty() ? "its state is " + EnumWord(first.state()) : "it was " + decision,
      others.empty() ? "" : "; these do: ", ListSome(others, kMostWaitingNamed)));
}

// Stores a decision on a job that awaits one, and leaves the job PREPARING.
void RecordDecision(Run& run, int index, v1::ApprovalState state, const Decision& decision,
                    absl::Time now) {
  // The job's state changes first, since the run's counts tell a waiting job by its approval.
  run.SetState(index, v1::JOB_STATE_PREPARING, "");
  v1::Approval& approval = *run.EditJob(index).mutable_job()->mutable_approval();
  approval.set_state(state);
  approval.set_actor(decision.actor);
  approval.set_comment(decision.comment);
  *approval.mutable_decide_time() = ToProto(now);
}

}  // namespace

const ApprovalRequest* ApprovalRequestOf(const Prepared::Answer& answer) {
  return std::visit(
      [](const auto& kind) -> const ApprovalRequest* {
        if constexpr (requires { kind.approval; }) {
          if (kind.approval) return &*kind.approval;
        }
        return nullptr;
      },
      answer);
}

bool Runs::WaitForApproval(JobRef job, const Prepared::Answer& answer, absl::Time now) {
  const ApprovalRequest* const request = ApprovalRequestOf(answer);
  if (request == nullptr) return false;
  Run& run = Open(job.run);
  records::JobRecord& record = run.EditJob(job.index);
  const bool was_approved = record.job().approval().state() == v1::APPROVAL_STATE_APPROVED;
  if (was_approved && record.approval_subject() == request->subject) return false;

  awaiting_.erase(job);
  GiveUpTurn(run, job.index);
  run.SetState(job.index, v1::JOB_STATE_PREPARING, "");
  record.set_approval_subject(request->subject);
  // The wait for a person does not count as time in the queue.
  record.mutable_job()->clear_queue_time();
  v1::Approval& approval = *record.mutable_job()->mutable_approval() = request->approval;
  approval.set_state(v1::APPROVAL_STATE_PENDING);
  approval.set_subject(request->subject);
  *approval.mutable_request_time() = ToProto(now);
  if (request->timeout != absl::InfiniteDuration()) {
    *approval.mutable_deadline_time() = ToProto(now + request->timeout);
  }
  run.SetState(job.index, v1::JOB_STATE_QUEUED,
               ApprovalWaitReason(approval, request->description, was_approved));
  WatchApprovalDeadline(job, approval);
  return true;
}

void Runs::WatchApprovalDeadline(JobRef job, const v1::Approval& approval) {
  if (!approval.has_deadline_time()) return;
  approval_deadlines_.emplace(FromProto(approval.deadline_time()), job);
}

absl::Time Runs::NextApprovalDeadline() const {
  return approval_deadlines_.empty() ? absl::InfiniteFuture() : approval_deadlines_.begin()->first;
}

void Runs::ExpireApprovals(absl::Time now) {
  while (NextApprovalDeadline() <= now) {
    const auto [deadline, job] = approval_deadlines_.extract(approval_deadlines_.begin()).value();
    const Run* const run = Find(job.run);
    if (run == nullptr || !AwaitsApproval(run->job(job.index).job())) continue;
    const v1::Approval& approval = run->job(job.index).job().approval();
    // The job may have asked again since, with another deadline or none.
    if (!approval.has_deadline_time() || FromProto(approval.deadline_time()) != deadline) continue;
    const std::string limit = HumanDuration(deadline - FromProto(approval.request_time()));
    RecordDecision(Open(job.run), job.index, v1::APPROVAL_STATE_TIMED_OUT, {}, now);
    Fail(job, Failure(v1::FAILURE_KIND_REJECTED, "nobody approved it within " + limit), now);
  }
}

absl::StatusOr<std::vector<int>> Runs::Decide(RunId id, const std::vector<int>& jobs,
                                              const Decision& decision, absl::Time now) {
  // A decision that comes after the deadline loses, even if the timer has yet to fire.
  ExpireApprovals(now);
  const Run* const run = Find(id);
  if (run == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("run ", Raw(id), " has ended, so none of its jobs waits for approval"));
  }
  std::vector<int> waiting;
  for (const int index : jobs) {
    const v1::Job& job = run->job(index).job();
    if (!AwaitsApproval(job)) continue;
    if (!MayDecide(job.approval(), decision.actor)) {
      return absl::PermissionDeniedError(
          absl::StrCat("only ", ApproversPhrase(job.approval()), " may decide on ", job.name(),
                       ", and this token is ", Quote(decision.actor)));
    }
    if (!job.approval().subject().starts_with(decision.subject)) {
      return absl::FailedPreconditionError(
          absl::StrCat("the subject of ", job.name(), " is not ", Quote(decision.subject),
                       "; see what it would do now with \"buildctl-ml why\""));
    }
    waiting.push_back(index);
  }
  if (waiting.empty()) return NoneAwaitsApproval(*run, jobs);

  // Every decision is stored before any job fails, since a failure can cancel the others.
  const auto state = decision.approves ? v1::APPROVAL_STATE_APPROVED : v1::APPROVAL_STATE_REJECTED;
  for (const int index : waiting) RecordDecision(Open(id), index, state, decision, now);
  const v1::Outcome rejected =
      Failure(v1::FAILURE_KIND_REJECTED,
              absl::StrCat("rejected by ", decision.actor, decision.comment.empty() ? "" : ": ",
                           decision.comment));
  for (const int index : waiting) {
    if (decision.approves) {
      Order({id, index}, prepare_);
    } else if (!HasEnded(run->state(index))) {
      Fail({id, index}, rejected, now);
    }
  }
  return waiting;
}

}  // namespace buildml::server
