// Which jobs may stop which, and what a stopped attempt loses. docs/preemption.md states the same
// rules.

#ifndef SERVER_SCHEDULER_PREEMPTION_RULES_H_
#define SERVER_SCHEDULER_PREEMPTION_RULES_H_

#include <string>

#include "server/scheduler/execution.h"

namespace buildml::server {

// The most times that an execution is preempted. Its next attempt runs to its end.
inline constexpr int kMostPreemptions = 3;
// The most attempts of an execution that are taken back from machines that go away. A further one
// is left to be lost, and so counts against `retry.agent_lost`.
inline constexpr int kMostHandBacks = 10;
// How much later than its run a repeatable background job counts as submitted. Otherwise it would
// take the room that an urgent job of its scope waits for, only to be preempted.
inline constexpr absl::Duration kBackgroundDelay = absl::Hours(6);

// The terms of a job of `run`. `planned` says whether it is safe to repeat.
records::PreemptionTerms TermsOf(const v1::Run& run, int priority,
                                 records::PreemptionTerms planned);
// The terms of `execution` once a job of `scope`, with the terms `joining`, shares it.
records::PreemptionTerms JoinTerms(const Execution& execution, const std::string& scope,
                                   const records::PreemptionTerms& joining);

// Whether the execution's attempt under way may be stopped for another job.
bool MayBePreempted(const Execution& running);
// Whether it may be taken back from a machine that is going away.
bool MayBeHandedBack(const Execution& running);
// Whether `urgent` matters more than `other`, and so may preempt it.
bool Outranks(const Execution& urgent, const Execution& other);

// The time that the execution would have to spend again if its attempt on `host` were stopped now.
absl::Duration TimeLostByStopping(const Execution& running, const v1::Host& host, absl::Time now);

// For `why`: whether the execution, which has not ended, can be preempted, and what it may preempt.
std::string DescribePreemption(const Execution& execution, const SchedulerSettings& settings);

}  // namespace buildml::server

#endif  // SERVER_SCHEDULER_PREEMPTION_RULES_H_
