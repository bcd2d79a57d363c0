#include "server/api/health/monitor.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/api/approvals.h"
#include "common/api/times.h"
#include "common/base/clock.h"
#include "common/base/program.h"
#include "server/access/auth/routes.h"
#include "server/storage/db/commit_statuses.h"
#include "server/storage/db/deliveries.h"
#include "server/storage/db/executions.h"
#include "server/storage/db/indexes.h"
#include "server/storage/db/notifications.h"

namespace buildml::server {
namespace {

constexpr size_t kMostIndexes = 1000;
// How long the storage totals are cached, since adding them up reads a whole table.
constexpr absl::Duration kUsageLifetime = absl::Minutes(1);

absl::Status CountSavings(Metrics& metrics, Database& database, const Changes& changes) {
  std::vector<ExecutionId> builds = changes.hits;
  for (const ChangedJob& change : changes.jobs) {
    const v1::Job& job = change.record.job();
    if (job.shared() && job.state() == v1::JOB_STATE_SUCCEEDED) {
      builds.push_back(ExecutionId{job.execution_id()});
    }
  }
  for (const ExecutionId id : builds) {
    const absl::StatusOr<records::ExecutionRecord> build = ReadExecution(database, id);
    if (build.ok()) metrics.CountSaved(*build);
  }
  return absl::OkStatus();
}

absl::Status AddIndexes(Database& database, Gauges& gauges) {
  ASSIGN_OR_RETURN(std::vector<v1::Index> indexes, index::ReadIndexes(database));
  indexes.resize(std::min(indexes.size(), kMostIndexes));
  for (const v1::Index& one : indexes) {
    if (!one.has_last_publish_time()) continue;
    gauges.Add("buildml_index_publish_age_seconds", "Time since an index's last publish.",
               {{"index", one.name()}},
               absl::ToDoubleSeconds(absl::Now() - FromProto(one.last_publish_time())));
  }
  return absl::OkStatus();
}

absl::Status AddBacklogs(Database& database, Gauges& gauges) {
  ASSIGN_OR_RETURN(const int64_t deliveries, CountPendingDeliveries(database));
  gauges.Add("buildml_pending_deliveries", "Stored events that are yet to be acted on.", {},
             static_cast<double>(deliveries));
  ASSIGN_OR_RETURN(const int64_t statuses, CountUnsentStatuses(database));
  gauges.Add("buildml_unsent_statuses", "Commit statuses in the outbox.", {},
             static_cast<double>(statuses));
  ASSIGN_OR_RETURN(const NotificationBacklog notifications,
                   ReadNotificationBacklog(database, absl::Now()));
  gauges.Add("buildml_unsent_notifications", "Notifications in the outbox.", {},
             static_cast<double>(notifications.unsent));
  gauges.Add("buildml_notification_age_seconds", "How long the oldest of them has waited.", {},
             absl::ToDoubleSeconds(notifications.age));
  gauges.Add("buildml_dropped_notifications", "Notifications that were given up in the last day.",
             {}, static_cast<double>(notifications.dropped));
  return absl::OkStatus();
}

}  // namespace

LoopObserver SavingsObserver(Metrics& metrics) {
  return {.saved = [&metrics](LoopContext& ctx, const Changes& changes) {
    return CountSavings(metrics, ctx.database, changes);
  }};
}

HttpRoutes Monitor::Routes(const Access& access) {
  const auto health = [this](const HttpRequest&) -> HttpReply {
    const absl::Status status = Health();
    if (status.ok()) return {.body = "ok\n"};
    return {.status = 503, .body = absl::StrCat(status.message(), "\n")};
  };
  const auto metrics = [this](const HttpRequest&) -> HttpReply {
    return {.body = Scrape(), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
  };
  const auto screen = [&access](const HttpRequest& request) {
    return ScreenMonitoring(access, request);
  };
  return {{.path = "/healthz", .handle = health},
          {.path = "/readyz", .handle = health},
          {.path = "/metrics", .handle = metrics, .screen = screen}};
}

absl::Status Monitor::Health() const {
  RETURN_IF_ERROR(loop_.Health());
  for (const auto& check : checks_) RETURN_IF_ERROR(check());
  return absl::OkStatus();
}

std::string Monitor::Scrape() {
  // A part that cannot be read is left out, since the other gauges matter most during a fault.
  Gauges gauges;
  absl::Status status = AddFleet(gauges);
  status.Update(AddStorage(gauges));
  status.Update(readers_.Read([&](Database& database) -> absl::Status {
    RETURN_IF_ERROR(AddBacklogs(database, gauges));
    return AddIndexes(database, gauges);
  }));
  status.Update(Health());
  gauges.Add("buildml_healthy", "Whether the server can use its database and plan jobs.", {},
             status.ok() ? 1 : 0);
  gauges.Add("buildml_build_info", "1, under the server's version.",
             {{"version", ProgramVersion()}}, 1);
  std::string text = metrics_.Render() + gauges.Render();
  for (const auto& render : sources_) text += render();
  return text;
}

absl::Status Monitor::AddFleet(Gauges& gauges) {
  FleetSample sample;
  RETURN_IF_ERROR(loop_.Call([&sample](LoopContext& ctx) {
    for (const auto& [id, run] : ctx.scheduler.runs()) {
      for (int index = 0; index < run.size(); ++index) {
        const v1::Job& job = run.job(index).job();
        ++sample.jobs[job.state()];
        if (AwaitsApproval(job)) {
          sample.approval_requests.push_back(FromProto(job.approval().request_time()));
        }
      }
    }
    sample.agents = ctx.scheduler.ListAgents("", -1);
    sample.demands = ctx.scheduler.ListDemand();
    return absl::OkStatus();
  }));
  AddFleetGauges(sample, connections_.Loads(), absl::Now(), gauges);
  return absl::OkStatus();
}

absl::Status Monitor::AddStorage(Gauges& gauges) {
  const absl::MutexLock lock(&usage_mutex_);
  if (SteadyNow() - usage_time_ > kUsageLifetime) {
    ASSIGN_OR_RETURN(usage_, retention_.Usage());
    usage_time_ = SteadyNow();
  }
  const auto add = [&gauges](const char* name, const char* help, const Labels& labels, Bytes size) {
    gauges.Add(name, help, labels, static_cast<double>(size.count()));
  };
  constexpr char kHelp[] = "Artifacts and logs that are kept, by what keeps them.";
  add("buildml_stored_bytes", kHelp, {{"keeper", "results"}}, usage_.kept);
  add("buildml_stored_bytes", kHelp, {{"keeper", "indexes"}}, usage_.pinned);
  if (const std::optional<DiskSpace>& disk = usage_.disk) {
    add("buildml_server_disk_bytes", "The disk that holds the data folder.", {}, disk->total);
    add("buildml_server_disk_free_bytes", "What is left of it.", {}, disk->free);
  }
  return absl::OkStatus();
}

}  // namespace buildml::server
