#include "server/metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "common/api/terms.h"

namespace buildml::server {

using Counters = prometheus::Family<prometheus::Counter>;
using Gauges = prometheus::Family<prometheus::Gauge>;

struct Metrics::Families {
  Counters& MakeCounters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  Gauges& MakeGauges(const char* name, const char* help) {
    return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  }

  prometheus::Registry registry;
  Counters& runs = MakeCounters("buildml_runs_total", "Runs that ended, by state.");
  Counters& jobs = MakeCounters("buildml_jobs_total", "Jobs that ended, by state.");
  Counters& attempts =
      MakeCounters("buildml_attempts_total", "Attempts that ended, by success or kind of failure.");
  prometheus::Counter& hits =
      MakeCounters("buildml_cache_hits_total", "Jobs that took a stored result.").Add({});
  Counters& transfers =
      MakeCounters("buildml_artifact_bytes_total", "Bytes of artifacts moved, by direction.");
  prometheus::Counter& uploaded = transfers.Add({{"direction", "upload"}});
  prometheus::Counter& downloaded = transfers.Add({{"direction", "download"}});
  Gauges& live_jobs = MakeGauges("buildml_live_jobs", "Jobs that have not ended, by state.");
  Gauges& agents = MakeGauges("buildml_agents", "Known agents, by state.");
  prometheus::Histogram& commits =
      prometheus::BuildHistogram()
          .Name("buildml_commit_duration_seconds")
          .Help("Time to decide and commit one batch of events.")
          .Register(registry)
          .Add({}, prometheus::Histogram::BucketBoundaries{0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5});
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {
  // A series that starts at zero lets rate() see its first event.
  for (int state = v1::RUN_STATE_SUCCEEDED; state <= v1::RunState_MAX; ++state) {
    families_->runs.Add({{"state", EnumWord(static_cast<v1::RunState>(state))}});
  }
  for (int state = v1::JOB_STATE_SUCCEEDED; state <= v1::JobState_MAX; ++state) {
    families_->jobs.Add({{"state", EnumWord(static_cast<v1::JobState>(state))}});
  }
}

Metrics::~Metrics() = default;

void Metrics::Count(const Changes& changes) {
  for (const records::RunRecord& record : changes.runs) {
    const v1::RunState state = record.run().state();
    if (HasEnded(state)) families_->runs.Add({{"state", EnumWord(state)}}).Increment();
  }
  for (const ChangedJob& change : changes.jobs) {
    const v1::JobState state = change.record.job().state();
    if (HasEnded(state)) families_->jobs.Add({{"state", EnumWord(state)}}).Increment();
  }
  for (const v1::Attempt& attempt : changes.ended_attempts) {
    const v1::Outcome& outcome = attempt.outcome();
    const std::string word = Succeeded(outcome) ? "succeeded" : EnumWord(outcome.failure());
    families_->attempts.Add({{"outcome", word}}).Increment();
  }
  families_->hits.Increment(static_cast<double>(changes.hits.size()));
}

void Metrics::ObserveCommit(absl::Duration time) {
  families_->commits.Observe(absl::ToDoubleSeconds(time));
}

void Metrics::CountUpload(Bytes size) {
  families_->uploaded.Increment(static_cast<double>(size.count()));
}

void Metrics::CountDownload(Bytes size) {
  families_->downloaded.Increment(static_cast<double>(size.count()));
}

void Metrics::Sample(const Scheduler& scheduler) {
  std::map<v1::JobState, double> jobs;
  for (const auto& [id, run] : scheduler.runs()) {
    for (int index = 0; index < run.size(); ++index) ++jobs[run.state(index)];
  }
  for (const v1::JobState state : {v1::JOB_STATE_WAITING, v1::JOB_STATE_PREPARING,
                                   v1::JOB_STATE_QUEUED, v1::JOB_STATE_RUNNING}) {
    families_->live_jobs.Add({{"state", EnumWord(state)}}).Set(jobs[state]);
  }
  std::map<v1::AgentState, double> agents;
  for (const auto& [name, agent] : scheduler.fleet().agents()) ++agents[agent.Describe().state()];
  for (const v1::AgentState state : {v1::AGENT_STATE_READY, v1::AGENT_STATE_OFFLINE,
                                     v1::AGENT_STATE_DRAINING, v1::AGENT_STATE_UNHEALTHY}) {
    families_->agents.Add({{"state", EnumWord(state)}}).Set(agents[state]);
  }
}

std::string Metrics::Render() const {
  return prometheus::TextSerializer().Serialize(families_->registry.Collect());
}

}  // namespace buildml::server
