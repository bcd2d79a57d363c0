#include "server/api/metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/api/interruptions.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "server/api/metrics/compile_counters.h"
#include "server/api/metrics/labels.h"

namespace buildml::server {
namespace {

using Counters = prometheus::Family<prometheus::Counter>;
using Histograms = prometheus::Family<prometheus::Histogram>;
using Buckets = prometheus::Histogram::BucketBoundaries;

const Buckets kCommitBuckets = {0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5};
const Buckets kCallBuckets = {0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60};
const Buckets kBuildBuckets = {1, 10, 60, 300, 900, 1800, 3600, 7200, 14400, 28800};

double SecondsOf(const google::protobuf::Duration& time) {
  return absl::ToDoubleSeconds(FromProto(time));
}

double SecondsBetween(const google::protobuf::Timestamp& start,
                      const google::protobuf::Timestamp& end) {
  return std::max(0.0, absl::ToDoubleSeconds(FromProto(end) - FromProto(start)));
}

std::string OutcomeWord(v1::FailureKind failure) {
  return failure == v1::FAILURE_KIND_UNSPECIFIED ? "succeeded" : EnumWord(failure);
}

}  // namespace

struct Metrics::Families {
  Counters& MakeCounters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  Histograms& MakeHistograms(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
  }

  void CountJob(const v1::Job& job);
  void CountStart(const ChangedExecution& execution, int attempt);
  void CountEnd(const records::ExecutionPlan& plan, const v1::Attempt& attempt);

  prometheus::Registry registry;
  LabelBudget host_kinds{64};
  LabelBudget job_names{1000};
  CompileCounters compiles{registry};

  Counters& runs = MakeCounters("buildml_runs_total", "Runs that ended, by state.");
  Counters& jobs = MakeCounters("buildml_jobs_total", "Jobs that ended, by state.");
  Counters& failures = MakeCounters("buildml_job_failures_total", "Jobs that failed, by kind.");
  Counters& attempts =
      MakeCounters("buildml_attempts_total", "Attempts that ended, by success or kind of failure.");
  Histograms& waits =
      MakeHistograms("buildml_queue_wait_seconds", "Time from the queue to a host, by its kind.");
  Histograms& durations = MakeHistograms("buildml_attempt_duration_seconds",
                                         "Time that an attempt held its host, by outcome.");
  Counters& phases = MakeCounters("buildml_attempt_phase_seconds_total",
                                  "Time that ended attempts spent, by phase.");
  prometheus::Family<prometheus::Gauge>& last_times =
      prometheus::BuildGauge()
          .Name("buildml_last_build_duration_seconds")
          .Help("The script time of a protected job's latest build that succeeded.")
          .Register(registry);

  prometheus::Counter& hits =
      MakeCounters("buildml_cache_hits_total", "Jobs that took a stored result.").Add({});
  prometheus::Counter& misses =
      MakeCounters("buildml_cache_misses_total", "Builds started for a key with no result.")
          .Add({});
  prometheus::Counter& joins =
      MakeCounters("buildml_shared_jobs_total", "Ended jobs that had joined another's build.")
          .Add({});
  prometheus::Counter& saved =
      MakeCounters("buildml_cache_saved_seconds_total", "Machine time that hits and joins saved.")
          .Add({});
  Counters& starts = MakeCounters("buildml_named_cache_starts_total",
                                  "Attempts with named caches, by whether their host had them.");
  Counters& steps = MakeCounters("buildml_buildkit_steps_total",
                                 "Dockerfile steps, by whether they were cached.");

  Counters& transfers =
      MakeCounters("buildml_artifact_bytes_total", "Bytes of artifacts moved, by direction.");
  prometheus::Counter& uploaded = transfers.Add({{"direction", "upload"}});
  prometheus::Counter& downloaded = transfers.Add({{"direction", "download"}});
  prometheus::Histogram& commits = MakeHistograms("buildml_commit_duration_seconds",
                                                  "Time to decide and commit one batch of events.")
                                       .Add({}, kCommitBuckets);
  Counters& rpcs = MakeCounters("buildml_rpcs_total", "Unary calls, by method and code.");
  Histograms& rpc_times =
      MakeHistograms("buildml_rpc_duration_seconds", "Time to answer a unary call, by method.");
  Counters& requests =
      MakeCounters("buildml_http_requests_total", "HTTP requests, by route and status.");
  Histograms& request_times = MakeHistograms("buildml_http_request_duration_seconds",
                                             "Time to have an HTTP reply ready, by route.");
};

void Metrics::Families::CountJob(const v1::Job& job) {
  if (!HasEnded(job.state()) || job.replaced()) return;
  jobs.Add({{"state", EnumWord(job.state())}}).Increment();
  if (job.shared()) joins.Increment();
  if (job.state() == v1::JOB_STATE_FAILED) {
    failures.Add({{"kind", EnumWord(job.failure())}}).Increment();
  }
}

void Metrics::Families::CountStart(const ChangedExecution& execution, int attempt) {
  const records::ExecutionRecord& record = execution.record;
  const v1::JobSpec& spec = execution.plan->spec();
  const v1::Attempt& started = record.attempts(attempt);
  const auto& since = attempt == 0 ? record.queue_time() : record.attempts(attempt - 1).end_time();
  waits.Add(host_kinds.Admit(HostKind(spec.requirements())), kBuildBuckets)
      .Observe(SecondsBetween(since, started.start_time()));
  if (!spec.caches().empty()) starts.Add({{"host", started.warm() ? "warm" : "cold"}}).Increment();
}

void Metrics::Families::CountEnd(const records::ExecutionPlan& plan, const v1::Attempt& attempt) {
  const v1::Outcome& outcome = attempt.outcome();
  const Labels by_outcome = {{"outcome", OutcomeWord(outcome.failure())}};
  attempts.Add(by_outcome).Increment();
  durations.Add(by_outcome, kBuildBuckets)
      .Observe(SecondsBetween(attempt.start_time(), attempt.end_time()));

  const v1::Usage& usage = outcome.usage();
  phases.Add({{"phase", "setup"}}).Increment(SecondsOf(usage.setup_time()));
  phases.Add({{"phase", "run"}}).Increment(SecondsOf(usage.run_time()));
  phases.Add({{"phase", "upload"}}).Increment(SecondsOf(usage.upload_time()));
  const v1::BuildCacheUse& cache = outcome.build_cache();
  steps.Add({{"result", "cached"}}).Increment(cache.cached_steps());
  steps.Add({{"result", "built"}}).Increment(cache.steps() - cache.cached_steps());
  if (outcome.has_compile()) {
    compiles.Count(outcome.compile(), CompileCounters::Role::kJob, plan.spec().scope());
  }

  // Only protected jobs get a series, since anyone could use up the label budget with job names in
  // other scopes.
  if (!Succeeded(outcome) || plan.spec().scope() != kProtectedScope) return;
  last_times
      .Add(job_names.Admit({{"repository", plan.spec().repository()},
                            {"pipeline", plan.pipeline()},
                            {"name", plan.job()}}))
      .Set(SecondsOf(usage.run_time()));
}

Metrics::Metrics() : families_(std::make_unique<Families>()) {
  // Creates each known series at zero, so that Prometheus's rate() sees its first event.
  Families& all = *families_;
  for (int state = v1::RUN_STATE_SUCCEEDED; state <= v1::RunState_MAX; ++state) {
    all.runs.Add({{"state", EnumWord(static_cast<v1::RunState>(state))}});
  }
  for (int state = v1::JOB_STATE_SUCCEEDED; state <= v1::JobState_MAX; ++state) {
    all.jobs.Add({{"state", EnumWord(static_cast<v1::JobState>(state))}});
  }
  for (int kind = 0; kind <= v1::FailureKind_MAX; ++kind) {
    const std::string word = OutcomeWord(static_cast<v1::FailureKind>(kind));
    all.attempts.Add({{"outcome", word}});
    all.durations.Add({{"outcome", word}}, kBuildBuckets);
    if (kind == v1::FAILURE_KIND_UNSPECIFIED || WasInterrupted(static_cast<v1::FailureKind>(kind)))
      continue;
    all.failures.Add({{"kind", word}});
  }
  for (const char* phase : {"setup", "run", "upload"}) all.phases.Add({{"phase", phase}});
  for (const char* host : {"warm", "cold"}) all.starts.Add({{"host", host}});
  for (const char* result : {"cached", "built"}) all.steps.Add({{"result", result}});
}

Metrics::~Metrics() = default;

void Metrics::Count(const Changes& changes) {
  Families& all = *families_;
  for (const records::RunRecord& record : changes.runs) {
    const v1::RunState state = record.run().state();
    if (HasEnded(state)) all.runs.Add({{"state", EnumWord(state)}}).Increment();
  }
  for (const ChangedJob& change : changes.jobs) all.CountJob(change.record.job());
  all.hits.Increment(static_cast<double>(changes.hits.size()));

  absl::flat_hash_set<absl::string_view> assigned;
  for (const auto& [agent, message] : changes.orders) {
    for (const v1::Assignment& order : message.start()) assigned.insert(order.attempt_id());
  }
  absl::flat_hash_map<absl::string_view, const v1::Attempt*> ended;
  for (const v1::Attempt& attempt : changes.ended_attempts) ended[attempt.id()] = &attempt;
  for (const ChangedExecution& execution : changes.executions) {
    if (execution.is_new && !execution.plan->key().empty()) all.misses.Increment();
    for (int attempt = 0; attempt < execution.record.attempts_size(); ++attempt) {
      const std::string& id = execution.record.attempts(attempt).id();
      if (assigned.contains(id)) all.CountStart(execution, attempt);
      if (ended.contains(id)) all.CountEnd(*execution.plan, *ended[id]);
    }
  }
  for (const HelperCompiles& helper : changes.helper_compiles) {
    all.compiles.Count(helper.use, CompileCounters::Role::kHelper, helper.scope);
  }
}

void Metrics::CountSaved(const records::ExecutionRecord& build) {
  for (const v1::Attempt& attempt : build.attempts()) {
    if (attempt.id() != build.final_attempt_id()) continue;
    families_->saved.Increment(SecondsBetween(attempt.start_time(), attempt.end_time()));
  }
}

void Metrics::CountUpload(Bytes size) {
  families_->uploaded.Increment(static_cast<double>(size.count()));
}

void Metrics::CountDownload(Bytes size) {
  families_->downloaded.Increment(static_cast<double>(size.count()));
}

void Metrics::ObserveCommit(absl::Duration time) {
  families_->commits.Observe(absl::ToDoubleSeconds(time));
}

void Metrics::ObserveRpc(const std::string& method, absl::StatusCode code, absl::Duration time) {
  const std::string word = absl::AsciiStrToLower(absl::StatusCodeToString(code));
  families_->rpcs.Add({{"method", method}, {"code", word}}).Increment();
  families_->rpc_times.Add({{"method", method}}, kCallBuckets).Observe(absl::ToDoubleSeconds(time));
}

void Metrics::ObserveHttp(const std::string& route, unsigned status, absl::Duration time) {
  families_->requests.Add({{"route", route}, {"status", absl::StrCat(status)}}).Increment();
  families_->request_times.Add({{"route", route}}, kCallBuckets)
      .Observe(absl::ToDoubleSeconds(time));
}

std::string Metrics::Render() const {
  return prometheus::TextSerializer().Serialize(families_->registry.Collect());
}

}  // namespace buildml::server
