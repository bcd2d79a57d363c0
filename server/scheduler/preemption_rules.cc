#include "server/scheduler/preemption_rules.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"
#include "server/scheduler/pod_waits.h"
#include "server/scheduler/pools.h"

namespace buildml::server {
namespace {

// The share of its time so far that a job with `compile` is taken to lose: its set-up, and what it
// does besides compiling.
constexpr double kLostShareWithCompile = 0.25;

std::string DescribeExposure(const Execution& execution) {
  const records::ExecutionRecord& record = execution.record;
  if (execution.placed() && !execution.latest().preemption().empty()) return "it is being stopped";
  if (!record.terms().repeatable()) {
    const std::string& why = record.terms().why_not_repeatable();
    return absl::StrCat("it is never preempted", why.empty() ? "" : ", since ", why);
  }
  if (record.preemptions() >= kMostPreemptions) {
    return absl::StrCat("it has been preempted ", Count(record.preemptions(), "time"),
                        ", and will not be again");
  }
  if (execution.placed() && execution.latest().phase() >= v1::ATTEMPT_PHASE_UPLOADING) {
    return "it is uploading, and so is not preempted";
  }
  return absl::StrCat(record.terms().background() ? "it is background work, and may be preempted "
                                                  : "it is safe to repeat, and may be preempted ",
                      Count(kMostPreemptions - record.preemptions(),
                            record.preemptions() > 0 ? "more time" : "time"),
                      " at most");
}

}  // namespace

records::PreemptionTerms TermsOf(const v1::Run& run, int priority,
                                 records::PreemptionTerms planned) {
  planned.set_priority(priority);
  planned.set_background(priority < 0 || (priority == 0 && run.event() == "schedule"));
  return planned;
}

records::PreemptionTerms JoinTerms(const Execution& execution, const std::string& scope,
                                   const records::PreemptionTerms& joining) {
  records::PreemptionTerms terms = execution.record.terms();
  const bool is_own_scope = scope == execution.spec().scope();
  // A stranger has no say in how a protected build is treated.
  if (IsForkScope(scope) && !is_own_scope) return terms;
  if (terms.repeatable() && !joining.repeatable()) {
    terms.set_repeatable(false);
    terms.set_why_not_repeatable("a job that shares its build is not safe to repeat");
  }
  terms.set_background(terms.background() && joining.background());
  // A branch cannot lend its priority to a protected build, which would then preempt others.
  terms.set_priority(std::max(terms.priority(),
                              is_own_scope ? joining.priority() : std::min(joining.priority(), 0)));
  return terms;
}

bool MayBePreempted(const Execution& running) {
  const records::ExecutionRecord& record = running.record;
  return record.terms().repeatable() && !record.stopping() &&
         record.preemptions() < kMostPreemptions && running.latest().preemption().empty() &&
         running.latest().phase() < v1::ATTEMPT_PHASE_UPLOADING;
}

bool MayBeHandedBack(const Execution& running) {
  const auto was_handed_back = [](const v1::Attempt& attempt) {
    return attempt.outcome().failure() == v1::FAILURE_KIND_HANDED_BACK &&
           !attempt.pod().never_started() && !WasTakenBack(attempt);
  };
  return running.record.terms().repeatable() && !running.record.stopping() &&
         absl::c_count_if(running.record.attempts(), was_handed_back) < kMostHandBacks;
}

bool Outranks(const Execution& urgent, const Execution& other) {
  const v1::JobSpec& spec = urgent.spec();
  if (IsForkScope(spec.scope()) || urgent.plan->run_id() == other.plan->run_id()) return false;
  const records::PreemptionTerms& own = urgent.record.terms();
  if (other.record.terms().background() && !own.background()) return true;
  // Anyone who can push can write a priority, so it counts only where its author is trusted.
  return own.priority() > other.record.terms().priority() &&
         spec.repository() == other.spec().repository() &&
         (spec.scope() == kProtectedScope || spec.scope() == other.spec().scope());
}

absl::Duration TimeLostByStopping(const Execution& running, const v1::Host& host, absl::Time now) {
  const absl::Duration so_far =
      std::max(now - FromProto(running.latest().start_time()), absl::ZeroDuration());
  const v1::JobSpec& spec = running.spec();
  const bool keeps_units =
      spec.has_compile() && !spec.compile().no_cache() && host.caches_compiles();
  return keeps_units ? so_far * kLostShareWithCompile : so_far;
}

std::string DescribePreemption(const Execution& execution, const SchedulerSettings& settings) {
  if (!settings.policies.preempt) return "the server's settings turn it off";
  std::string text = DescribeExposure(execution);
  if (execution.placed() && MayBePreempted(execution) && Quotas::IsBorrowed(execution)) {
    return text + "; its room is borrowed beyond a quota";
  }
  if (!execution.queued() || execution.record.terms().background() ||
      Quotas::Judge(execution) != Standing::kWithinShare) {
    return text;
  }
  return text + (IsForkScope(execution.spec().scope())
                     ? "; a fork's job preempts no other"
                     : "; it may preempt less urgent jobs that would lose little");
}

}  // namespace buildml::server
