#include "server/notifications/reports.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/pipeline/selector.h"
#include "server/storage/db/notifications.h"
#include "server/storage/db/runs.h"

namespace buildml::server {
namespace {

// The most jobs, files and tags that a notification lists.
constexpr int kMostListed = 50;
constexpr size_t kLongestReason = 1000;
constexpr size_t kIdDigits = 32;

bool AnyWants(const Receivers& receivers, v1::NotificationType type, const v1::Run& run) {
  return std::ranges::any_of(receivers,
                             [&](const Receiver& receiver) { return receiver.Wants(type, run); });
}

std::string MicrosOf(const google::protobuf::Timestamp& time) {
  return absl::StrCat(absl::ToUnixMicros(FromProto(time)));
}

// A notification with no lists yet. `occasion` tells it from the run's others of its type.
v1::Notification NewNotification(v1::NotificationType type, const v1::Run& run,
                                 const std::string& occasion, absl::Time now) {
  // The id covers the run's time, since a database that is restored gives out run ids again.
  Sha256 hash;
  for (const std::string& part : {EnumWord(type), run.repository(), run.pipeline(),
                                  absl::StrCat(run.id()), MicrosOf(run.create_time()), occasion}) {
    hash.UpdateField(part);
  }
  v1::Notification notification;
  notification.set_id("msg_" + hash.Finish().substr(0, kIdDigits));
  notification.set_type(type);
  *notification.mutable_time() = ToProto(now);
  *notification.mutable_run() = run;
  return notification;
}

void ListJob(const v1::Job& job, v1::Notification& notification) {
  notification.set_job_count(notification.job_count() + 1);
  if (notification.jobs_size() == kMostListed) return;
  v1::Job& listed = *notification.add_jobs();
  listed.set_name(job.name());
  listed.set_reason(PrintableLines(job.reason().substr(0, kLongestReason)));
  listed.set_failure(job.failure());
  if (job.has_approval()) *listed.mutable_approval() = job.approval();
}

absl::Status QueueForAll(Database& database, const Receivers& receivers,
                         const v1::Notification& notification, absl::Time now) {
  for (const Receiver& receiver : receivers) {
    if (!receiver.Wants(notification.type(), notification.run())) continue;
    RETURN_IF_ERROR(QueueNotification(database, receiver.name, notification, now));
  }
  return absl::OkStatus();
}

// A hash that is equal for the runs of a pipeline, ref and event that do the same. The success of
// one says nothing of another with other parameters, or of one that ran more of the jobs.
std::string VariantOfRun(Database& database, const v1::Run& run) {
  const records::RunPlan plan = ReadRunPlan(database, RunId{run.id()}).value_or(records::RunPlan());
  Sha256 hash;
  for (const auto& [name, value] :
       std::map<std::string, std::string>(run.params().begin(), run.params().end())) {
    hash.UpdateField(name);
    hash.UpdateField(value);
  }
  for (const char* const name : {"cron", "type", "pipeline"}) {
    hash.UpdateField(plan.event_values().contains(name) ? plan.event_values().at(name) : "");
  }
  hash.UpdateField(plan.dry_run() ? "dry run" : "");
  for (const std::string& selector : plan.only()) hash.UpdateField(selector);
  return hash.Finish().substr(0, 16);
}

absl::Status QueueEnding(Database& database, const Receivers& receivers, const Run& ended,
                         absl::Time now) {
  const v1::Run& run = ended.run();
  const std::string attempt = absl::StrCat(run.attempt());
  const bool tracks = AnyWants(receivers, v1::NOTIFICATION_TYPE_RECOVERED, run);
  if (run.state() == v1::RUN_STATE_SUCCEEDED && tracks) {
    ASSIGN_OR_RETURN(const bool recovered,
                     ClearFailing(database, run, VariantOfRun(database, run)));
    if (!recovered) return absl::OkStatus();
    return QueueForAll(database, receivers,
                       NewNotification(v1::NOTIFICATION_TYPE_RECOVERED, run, attempt, now), now);
  }
  if (run.state() != v1::RUN_STATE_FAILED) return absl::OkStatus();
  if (tracks) RETURN_IF_ERROR(MarkFailing(database, run, VariantOfRun(database, run)));
  v1::Notification failed = NewNotification(v1::NOTIFICATION_TYPE_FAILED, run, attempt, now);
  for (int index = 0; index < ended.size(); ++index) {
    const v1::Job& job = ended.job(index).job();
    if (job.state() == v1::JOB_STATE_FAILED && !job.allow_failure()) ListJob(job, failed);
  }
  return QueueForAll(database, receivers, failed, now);
}

// The jobs whose releases are told together with that of the job at `index`: those that publish to
// the same place, or else the other cells of its job. Empty until all of them have ended.
std::vector<int> EndedTogether(const Run& run, int index) {
  const records::JobRecord& own = run.job(index);
  std::vector<int> members;
  for (int other = 0; other < run.size(); ++other) {
    const records::JobRecord& record = run.job(other);
    if (record.release_group() != own.release_group()) continue;
    if (own.release_group().empty() && record.group() != own.group()) continue;
    if (!HasEnded(record.job().state())) return {};
    members.push_back(other);
  }
  return members;
}

// Lists the files that a job has published and the tags that it has moved, and says whether there
// are any.
bool ListReleases(const v1::Run& run, const v1::Job& job, v1::Notification& notification) {
  const int before = notification.file_count() + notification.tag_count();
  for (const v1::Publication& file : job.publications()) {
    if (file.dry_run()) continue;
    notification.set_file_count(notification.file_count() + 1);
    if (notification.files_size() < kMostListed) *notification.add_files() = file;
  }
  for (const v1::TagMove& tag : job.tags()) {
    // The images that other scopes push are steps of a build, and no release.
    if (!tag.moved() || run.scope() != kProtectedScope) continue;
    notification.set_tag_count(notification.tag_count() + 1);
    if (notification.tags_size() < kMostListed) *notification.add_tags() = tag;
  }
  return notification.file_count() + notification.tag_count() > before;
}

// Whether the job's end can complete the releases of a group. A cell that did not succeed may never
// have been given its release.
bool MayEndRelease(const records::JobRecord& record) {
  const v1::JobState state = record.job().state();
  return HasEnded(state) && (record.has_release() || state != v1::JOB_STATE_SUCCEEDED);
}

absl::Status QueueReleases(Database& database, const Receivers& receivers, const Run& run,
                           const std::vector<int>& changed, absl::Time now) {
  std::set<std::string> seen;
  for (const int index : changed) {
    const records::JobRecord& record = run.job(index);
    const std::string group =
        record.release_group().empty() ? absl::StrCat(record.group()) : record.release_group();
    if (!MayEndRelease(record) || !seen.insert(group).second) continue;
    v1::Notification lists;
    absl::Time latest = absl::UnixEpoch();
    for (const int member : EndedTogether(run, index)) {
      const v1::Job& job = run.job(member).job();
      if (job.state() != v1::JOB_STATE_SUCCEEDED || !ListReleases(run.run(), job, lists)) continue;
      ListJob(job, lists);
      latest = std::max(latest, FromProto(job.end_time()));
    }
    if (lists.job_count() == 0) continue;
    v1::Notification published =
        NewNotification(v1::NOTIFICATION_TYPE_PUBLISHED, run.run(),
                        absl::StrCat(absl::ToUnixMicros(latest), " ", group), now);
    published.MergeFrom(lists);
    RETURN_IF_ERROR(QueueForAll(database, receivers, published, now));
  }
  return absl::OkStatus();
}

bool WaitsForPerson(const v1::Job& job) {
  return !HasEnded(job.state()) && job.approval().state() == v1::APPROVAL_STATE_PENDING;
}

// A matrix is approved with one command, so it gets one notification: a cell that begins to wait
// while another already does comes to the same id.
absl::Status QueueApprovals(Database& database, const Receivers& receivers, const Run& run,
                            const std::vector<int>& changed, absl::Time now) {
  std::map<std::string, std::vector<const v1::Job*>> waiting;
  for (const int index : changed) {
    const v1::Job& job = run.job(index).job();
    if (WaitsForPerson(job)) waiting.try_emplace(pipeline::PlainName(job.name()));
  }
  if (waiting.empty()) return absl::OkStatus();
  for (int index = 0; index < run.size(); ++index) {
    const v1::Job& job = run.job(index).job();
    if (!WaitsForPerson(job)) continue;
    const auto cells = waiting.find(pipeline::PlainName(job.name()));
    if (cells != waiting.end()) cells->second.push_back(&job);
  }
  for (const auto& [name, cells] : waiting) {
    const v1::Job* const first = std::ranges::min(
        cells, {}, [](const v1::Job* job) { return FromProto(job->approval().request_time()); });
    v1::Notification notification =
        NewNotification(v1::NOTIFICATION_TYPE_WAITING_FOR_APPROVAL, run.run(),
                        absl::StrCat(MicrosOf(first->approval().request_time()), " ", name), now);
    for (const v1::Job* const job : cells) ListJob(*job, notification);
    RETURN_IF_ERROR(QueueForAll(database, receivers, notification, now));
  }
  return absl::OkStatus();
}

bool MayBeNews(const ChangedJob& change) {
  return MayEndRelease(change.record) || WaitsForPerson(change.record.job());
}

bool HasRunEnded(const records::RunRecord& record) { return HasEnded(record.run().state()); }

absl::Status QueueChanges(LoopContext& ctx, const Receivers& receivers, const Changes& changes) {
  std::map<RunId, std::vector<int>> changed;
  for (const ChangedJob& change : changes.jobs) {
    if (MayBeNews(change)) changed[change.run].push_back(change.record.job().index());
  }
  for (const records::RunRecord& record : changes.runs) {
    const RunId id{record.run().id()};
    if (const auto live = ctx.scheduler.runs().find(id); live != ctx.scheduler.runs().end()) {
      RETURN_IF_ERROR(
          QueueRunNotifications(ctx.database, receivers, live->second, changed[id], ctx.now));
    } else if (const absl::StatusOr<Run> ended = LoadRun(ctx.database, id); ended.ok()) {
      // A damaged record is passed over, since an error here would undo every batch that has it.
      RETURN_IF_ERROR(QueueRunNotifications(ctx.database, receivers, *ended, changed[id], ctx.now));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status QueueRunNotifications(Database& database, const Receivers& receivers, const Run& run,
                                   const std::vector<int>& changed, absl::Time now) {
  if (!changed.empty() && AnyWants(receivers, v1::NOTIFICATION_TYPE_PUBLISHED, run.run())) {
    RETURN_IF_ERROR(QueueReleases(database, receivers, run, changed, now));
  }
  RETURN_IF_ERROR(QueueApprovals(database, receivers, run, changed, now));
  return HasEnded(run.run().state()) ? QueueEnding(database, receivers, run, now)
                                     : absl::OkStatus();
}

LoopObserver NotificationObserver(const Receivers& receivers, Notifier& notifier) {
  if (receivers.empty()) return {};
  return {.saved = [&receivers](
                       LoopContext& ctx,
                       const Changes& changes) { return QueueChanges(ctx, receivers, changes); },
          .committed =
              [&notifier](const Changes& changes) {
                if (std::ranges::any_of(changes.runs, HasRunEnded) ||
                    std::ranges::any_of(changes.jobs, MayBeNews)) {
                  notifier.Notify(kNotificationsTopic);
                }
              }};
}

absl::Status QueueFailedStart(Database& database, const Receivers& receivers, const v1::Run& run,
                              absl::Time now) {
  if (!run.pipeline().empty() && AnyWants(receivers, v1::NOTIFICATION_TYPE_RECOVERED, run)) {
    RETURN_IF_ERROR(MarkFailing(database, run, ""));
  }
  return QueueForAll(
      database, receivers,
      NewNotification(v1::NOTIFICATION_TYPE_FAILED, run, absl::StrCat(run.delivery_id()), now),
      now);
}

}  // namespace buildml::server
