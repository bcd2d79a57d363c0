#include "tests/faults/approvals.h"

#include <utility>

#include "common/api/approvals.h"
#include "common/api/times.h"
#include "server/storage/db/runs.h"
#include "server/storage/db/state.h"

namespace buildml::faults {
namespace {

constexpr char kApprover[] = "approver";

// Null for a kind of answer that never needs approval.
std::optional<server::ApprovalRequest>* ApprovalOf(server::Prepared::Answer& answer) {
  return std::visit(
      [](auto& kind) -> std::optional<server::ApprovalRequest>* {
        if constexpr (requires { kind.approval; }) return &kind.approval;
        return nullptr;
      },
      answer);
}

bool HasGoneOn(const records::JobRecord& record) {
  return record.job().execution_id() != 0 || record.has_release() ||
         record.job().state() == v1::JOB_STATE_SUCCEEDED;
}

}  // namespace

void RequireApprovals(World& world, Pipeline& pipeline) {
  if (!world.OneIn(3)) return;
  for (server::Prepared::Answer& answer : pipeline.answers) {
    if (ApprovalOf(answer) == nullptr || world.OneIn(2)) continue;
    if (std::holds_alternative<server::Prepared::Work>(answer) && world.OneIn(3)) {
      answer = server::Prepared::Gate{};
    }
    server::ApprovalRequest& request = ApprovalOf(answer)->emplace();
    request.approval.add_rules()->add_approvers(kApprover);
    if (world.OneIn(2)) request.timeout = absl::Seconds(1) + world.UpTo(absl::Minutes(1));
  }
}

Approvals::Approvals(World& world, Call call)
    : world_(world),
      call_(std::move(call)),
      subjects_change_(world.now() + world.UpTo(absl::Minutes(3))) {}

void Approvals::OnPrepared(const server::SchedulerApi& scheduler, server::Prepared& prepared) {
  std::optional<server::ApprovalRequest>* const request = ApprovalOf(prepared.answer);
  if (request == nullptr || !*request || !scheduler.IsWanted(prepared.order)) return;
  (*request)->subject = world_.now() < subjects_change_ ? "first" : "second";
  requests_[prepared.order.job] = **request;
}

void Approvals::OnCommitted(const server::Changes& changes, server::Database& database) {
  for (const server::ChangedJob& change : changes.jobs) {
    Check(change, database);
    const v1::Job& job = change.record.job();
    if (AwaitsApproval(job)) {
      Notice({change.run, job.index()}, job.approval());
    } else {
      waiting_.erase({change.run, job.index()});
    }
  }
}

void Approvals::OnRestored(server::Database& database) {
  // The ids of the runs that the copy lacks are given out again.
  requests_.clear();
  waiting_.clear();
  const absl::StatusOr<server::StoredState> live = server::LoadLiveState(database);
  BUILDML_CHECK(live.ok());
  for (const server::Run& run : live->runs) {
    for (int index = 0; index < run.size(); ++index) {
      const v1::Job& job = run.job(index).job();
      if (AwaitsApproval(job)) Notice({run.id(), index}, job.approval());
    }
  }
}

void Approvals::Check(const server::ChangedJob& change, server::Database& database) {
  const records::JobRecord& record = change.record;
  const v1::Approval& approval = record.job().approval();
  const std::string name = absl::StrCat(record.job().name(), " of run ", Raw(change.run));
  if (approval.has_deadline_time() && approval.has_decide_time()) {
    const bool is_late = FromProto(approval.decide_time()) >= FromProto(approval.deadline_time());
    world_.Expect(is_late == (approval.state() == v1::APPROVAL_STATE_TIMED_OUT), name,
                  " timed out early, or was decided on late");
  }
  if (!HasGoneOn(record)) return;
  const auto request = requests_.find({change.run, record.job().index()});
  if (request != requests_.end()) {
    world_.Expect(approval.state() == v1::APPROVAL_STATE_APPROVED && approval.actor() == kApprover,
                  name, " went on without approval");
    world_.Expect(record.approval_subject() == request->second.subject, name,
                  " went on with the approval of something else");
  }
  if (record.checks_status()) return;
  for (const int need : record.needs()) {
    if (!requests_.contains({change.run, need})) continue;
    const auto needed = server::ReadJob(database, {change.run, need});
    BUILDML_CHECK(needed.ok());
    world_.Expect(needed->job().failure() != v1::FAILURE_KIND_REJECTED, name,
                  " went on after a job that it needs was rejected");
  }
}

void Approvals::Notice(server::JobRef job, const v1::Approval& approval) {
  const absl::Time asked = FromProto(approval.request_time());
  const auto [known, is_new] = waiting_.try_emplace(job, asked);
  world_.Expect(known->second == asked, "a job of run ", Raw(job.run), " began its wait anew");
  if (!is_new) return;
  world_.Note("job ", job.index, " of run ", Raw(job.run), " waits for approval");
  // Nobody answers some of the jobs that have a deadline, so only that can end them.
  if (!approval.has_deadline_time() || !world_.OneIn(3)) AnswerLater(job);
}

void Approvals::AnswerLater(server::JobRef job) {
  world_.After(world_.UpTo(absl::Seconds(40)), [this, job] {
    if (!waiting_.contains(job)) return;
    const server::Decision decision = {.approves = !world_.OneIn(5),
                                       .actor = world_.OneIn(5) ? "stranger" : kApprover};
    world_.Note(decision.actor, decision.approves ? " approves job " : " rejects job ", job.index,
                " of run ", Raw(job.run));
    call_(
        [job, decision](server::LoopContext& ctx) {
          return ctx.scheduler.Decide(job.run, {job.index}, decision, ctx.now).status();
        },
        [this, job](const absl::Status& status) {
          if (!status.ok()) AnswerLater(job);
        });
  });
}

}  // namespace buildml::faults
