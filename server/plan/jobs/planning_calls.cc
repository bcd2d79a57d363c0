#include "server/plan/jobs/planning_calls.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/cord.h"
#include "common/api/terms.h"
#include "common/base/status.h"
#include "server/access/policy/scope.h"

namespace buildml::server {
namespace {

constexpr char kUnansweredMark[] = "buildml/unanswered";

}  // namespace

std::string ShareOwnerOf(const v1::Run& run) {
  // A working tree may bear any repository's name, so its share is its sender's.
  if (IsWorkingTree(run)) return "the working trees of " + run.scope();
  const Trust trust = TrustOf(run.scope());
  if (trust == Trust::kFork) return "the forks of " + run.repository();
  return (trust == Trust::kProtected ? "the protected runs of " : "the branches of ") +
         run.repository();
}

std::string CallersOfTrees(const std::string& token) { return "the working trees of " + token; }

bool IsUnanswered(const absl::Status& status) {
  return status.GetPayload(kUnansweredMark).has_value();
}

PlanningCalls::PlanningCalls(RemoteCalls& calls, const v1::Run& run)
    : calls_(calls),
      callers_(IsWorkingTree(run) ? CallersOfTrees(run.actor()) : run.repository()),
      owner_(ShareOwnerOf(run)),
      is_fork_(TrustOf(run.scope()) == Trust::kFork) {}

void PlanningCalls::BeginJob(const Tickets& earlier) {
  of_job_.clear();
  missed_.clear();
  for (const auto& ticket : earlier) {
    of_job_.emplace(ticket->key(), ticket);
    held_back_.erase(ticket.get());
  }
}

PlanningCalls::Tickets PlanningCalls::EndJob() {
  Tickets tickets;
  if (!missed_.empty()) {
    for (const auto& [key, ticket] : of_job_) tickets.push_back(ticket);
  }
  BeginJob({});
  return tickets;
}

absl::Status PlanningCalls::RunToEnd(absl::FunctionRef<absl::Status()> pass,
                                     const Cancelled& cancelled) {
  blocks_ = true;
  for (Tickets tickets;;) {
    BeginJob(tickets);
    absl::Status status = pass();
    tickets = EndJob();
    if (tickets.empty()) return status;
    for (const auto& ticket : tickets) {
      RETURN_IF_ERROR(calls_.Wait(*ticket, callers_, cancelled));
    }
  }
}

absl::StatusOr<std::string> PlanningCalls::Ask(RemoteCall call) {
  std::shared_ptr<const RemoteCalls::Ticket>& ticket = of_job_[call.key];
  if (ticket == nullptr) {
    std::shared_ptr<const RemoteCalls::Ticket>& shared = of_batch_[call.key];
    if (shared == nullptr) {
      call.owner = owner_;
      if (is_fork_) {
        // A stranger who uses up a host's rate limit must not pause it for everyone else.
        if (call.shown.empty()) call.shown = call.remote;
        call.remote += " (forks)";
      }
      if (blocks_) call.longest_pause = std::min(call.longest_pause, kLongestPauseOfCaller);
      shared = calls_.Start(std::move(call), on_change_);
    }
    ticket = shared;
  }
  if (ticket->done() && !held_back_.contains(ticket.get())) return ticket->answer();
  held_back_.insert(ticket.get());
  missed_.push_back(ticket);
  absl::Status unanswered = absl::UnavailableError(ticket->shown_remote() + " has yet to answer");
  unanswered.SetPayload(kUnansweredMark, absl::Cord());
  return unanswered;
}

bool PlanningCalls::MissAgain(const Tickets& tickets) {
  if (absl::c_all_of(tickets, [](const auto& ticket) { return ticket->done(); })) return false;
  for (const auto& ticket : tickets) of_job_[ticket->key()] = ticket;
  missed_.insert(missed_.end(), tickets.begin(), tickets.end());
  return true;
}

}  // namespace buildml::server
