#include "server/scheduler/new_execution.h"

#include "common/api/times.h"
#include "server/scheduler/preemption_rules.h"

namespace buildml::server {

records::ExecutionRecord NewExecutionRecord(const Run& run, int index, const Prepared::Work& work,
                                            const SchedulerSettings& settings, absl::Time now) {
  records::ExecutionRecord record;
  record.set_priority(work.priority);
  *record.mutable_profile() = work.profile;
  *record.mutable_terms() = TermsOf(run.run(), work.priority, work.terms);
  // Ranks the job by the run's submission time minus the expected length of the path that the job
  // starts. Long paths go first, and yet no stream of newer runs can keep a short one waiting for
  // ever.
  absl::Time rank = FromProto(run.run().create_time()) - run.remaining_path(index);
  if (!settings.policies.longest_path) rank = now;
  if (settings.policies.preempt && record.terms().background() && record.terms().repeatable()) {
    rank += kBackgroundDelay;
  }
  *record.mutable_rank_time() = ToProto(rank);
  return record;
}

}  // namespace buildml::server
