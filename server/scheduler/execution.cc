#include "server/scheduler/execution.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/scheduler/need_queue.h"

namespace buildml::server {

namespace {

// Whether a step of `has` may run out of time that the same step of `wants` would have.
bool HasShorterStep(const v1::JobSpec& has, const v1::JobSpec& wants) {
  const auto limit = [](const v1::Step& step) {
    return step.has_timeout() ? FromProto(step.timeout()) : absl::InfiniteDuration();
  };
  for (int index = 0; index < std::min(has.steps_size(), wants.steps_size()); ++index) {
    if (limit(has.steps(index)) < limit(wants.steps(index))) return true;
  }
  return false;
}

}  // namespace

bool Execution::Serves(const v1::JobSpec& job) const {
  if (spec().scope() != job.scope() && spec().scope() != kProtectedScope) return false;
  if (ended()) return true;
  if (FromProto(spec().timeout()) < FromProto(job.timeout())) return false;
  if (HasShorterStep(spec(), job)) return false;
  const v1::Requirements& has = spec().requirements();
  const v1::Requirements& wants = job.requirements();
  if (spec().hold().on_failure() != job.hold().on_failure()) return false;
  if (queued()) {
    // Pools must match only within one scope. A job of another scope may wait on a protected build,
    // which still runs in its own pools.
    const bool same_pools = absl::c_equal(has.pools(), wants.pools()) &&
                            absl::c_equal(has.barred_pools(), wants.barred_pools());
    if (spec().scope() == job.scope() && !same_pools) return false;
    return has.millicpus() == wants.millicpus() && has.memory_bytes() == wants.memory_bytes() &&
           has.disk_bytes() == wants.disk_bytes();
  }
  // A running execution serves the job if its memory limit is at least the job's. Zero means no
  // limit.
  return has.memory_bytes() == 0 ||
         (wants.memory_bytes() != 0 && has.memory_bytes() >= wants.memory_bytes());
}

SizedRequest Execution::sized_request() const { return {need_queue->need, sizing}; }

bool Execution::MayComeBack(const v1::Attempt& attempt) const {
  return attempt.outcome().failure() == v1::FAILURE_KIND_AGENT_LOST &&
         !absl::c_linear_search(record.disowned_attempt_ids(), attempt.id());
}

void Execution::Disown(v1::Attempt& attempt) {
  record.add_disowned_attempt_ids(attempt.id());
  attempt.mutable_outcome()->mutable_message()->append("; that agent is no longer known");
}

std::string NameFor(const Execution& reader, const Execution& named, bool with_run) {
  if (reader.spec().repository() != named.spec().repository()) return "a job of another repository";
  const std::string& job = named.plan->job();
  return with_run ? absl::StrCat(job, " of run ", named.plan->run_id()) : job;
}

v1::Outcome OutcomeForAttempt(v1::Outcome outcome) {
  outcome.clear_outputs();
  outcome.clear_values();
  return outcome;
}

}  // namespace buildml::server
