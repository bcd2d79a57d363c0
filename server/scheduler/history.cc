#include "server/scheduler/history.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/scheduler/pools.h"

namespace buildml::server {
namespace {

// A moving average in which the newest sample counts for three tenths.
void Blend(const google::protobuf::Duration& sample, bool known,
           google::protobuf::Duration& average) {
  average = known ? ToProto(FromProto(average) * 0.7 + FromProto(sample) * 0.3) : sample;
}

std::string MemoryRequest(const v1::JobSpec& spec) {
  return absl::StrCat(spec.requirements().millicpus(), " ", spec.requirements().memory_bytes(), " ",
                      spec.memory_per_job_bytes());
}

}  // namespace

std::optional<absl::Duration> LearnedRunTime(const records::Profile& profile, bool warm) {
  if (profile.has_warm_time() && (warm || !profile.has_cold_time())) {
    return FromProto(profile.warm_time());
  }
  if (profile.has_cold_time()) return FromProto(profile.cold_time());
  return std::nullopt;
}

void Learn(const records::ExecutionPlan& plan, const records::ExecutionRecord& ended,
           records::Profile& profile) {
  // Learns nothing from a fork's job, whose code and hosts must not size other runs' jobs, nor from
  // one held for a shell before its script, whose time and memory include the shell's. A job held
  // after a failure needs no check, as failures are not timed.
  if (IsForkScope(plan.spec().scope()) || plan.spec().hold().before_script()) return;
  if (ended.profile().parallelism_cap() > 0 || ended.profile().raised_memory_bytes() > 0) {
    profile.set_parallelism_cap(ended.profile().parallelism_cap());
    profile.set_raised_memory_bytes(ended.profile().raised_memory_bytes());
    profile.set_learned_for(MemoryRequest(plan.spec()));
  }
  if (!Succeeded(ended.outcome())) return;
  const v1::Usage& usage = ended.outcome().usage();
  const bool warm = std::any_of(ended.attempts().begin(), ended.attempts().end(),
                                [&ended](const v1::Attempt& attempt) {
                                  return attempt.id() == ended.final_attempt_id() && attempt.warm();
                                });
  const bool time_known = warm ? profile.has_warm_time() : profile.has_cold_time();
  Blend(usage.run_time(), time_known,
        warm ? *profile.mutable_warm_time() : *profile.mutable_cold_time());
  if (ended.pulled_image()) {
    const bool pull_known = profile.has_pull_time();
    Blend(usage.setup_time(), pull_known, *profile.mutable_pull_time());
  }
  // The remembered peak rises at once but falls by at most a tenth each time, since one warm build
  // says little about the next. A build with hits in the compiler cache says nothing about a cold
  // one.
  const int64_t last = profile.peak_memory_bytes();
  const int64_t kept = ended.outcome().compile().hits() > 0 ? last : last / 10 * 9;
  profile.set_peak_memory_bytes(std::max(usage.peak_memory_bytes(), kept));
}

void ForgetStaleLimits(const records::ExecutionPlan& plan, records::Profile& profile) {
  if (plan.retry().out_of_memory() > 0 && profile.learned_for() == MemoryRequest(plan.spec())) {
    return;
  }
  profile.clear_parallelism_cap();
  profile.clear_raised_memory_bytes();
}

Sizing SizeByHistory(const v1::JobSpec& spec, const records::Profile& profile, Bytes largest_memory,
                     HostRequirements& need) {
  Sizing sizing = {.memory_per_job = Bytes(spec.memory_per_job_bytes()),
                   .parallelism_cap = profile.parallelism_cap()};
  const int64_t limit = need.requirements.memory_bytes();
  const int64_t raised = std::min(profile.raised_memory_bytes(), largest_memory.count());
  if (limit > 0) {
    need.requirements.set_memory_bytes(std::max(limit, raised));
  } else {
    sizing.memory_estimate = Bytes(std::max(profile.peak_memory_bytes(), raised));
  }
  return sizing;
}

bool EaseMemory(const v1::Attempt& attempt, Bytes largest_memory, records::Profile& profile) {
  const v1::Grant& grant = attempt.grant();
  if (grant.parallelism() > 1) {
    profile.set_parallelism_cap(grant.parallelism() / 2);
    return true;
  }
  if (grant.memory_bytes() >= largest_memory.count()) return false;
  const int64_t had =
      grant.memory_limit_bytes() > 0
          ? grant.memory_limit_bytes()
          : std::max({grant.memory_bytes(), attempt.outcome().usage().peak_memory_bytes(),
                      MiB(512).count()});
  profile.set_raised_memory_bytes(had > largest_memory.count() / 2 ? largest_memory.count()
                                                                   : had * 2);
  // Caps parallelism at 1, or the extra memory would bring back the parallelism that failed.
  if (grant.parallelism() == 1) profile.set_parallelism_cap(1);
  return true;
}

std::string DescribeEasing(const records::Profile& profile, const v1::Grant& grant) {
  std::vector<std::string> parts;
  if (profile.parallelism_cap() > 0)
    parts.push_back(absl::StrCat("MAX_JOBS=", grant.parallelism()));
  if (profile.raised_memory_bytes() > 0) {
    parts.push_back(FormatBytes(Bytes(grant.memory_bytes())) + " of memory");
  }
  return parts.empty() ? "" : absl::StrCat("with ", absl::StrJoin(parts, " and "));
}

}  // namespace buildml::server
