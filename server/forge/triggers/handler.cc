#include "server/forge/triggers/handler.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/terms.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/forge/statuses/reports.h"
#include "server/forge/triggers/merge_groups.h"
#include "server/forge/triggers/missed_pushes.h"
#include "server/forge/triggers/pipeline_starter.h"
#include "server/forge/triggers/pull_requests.h"
#include "server/forge/triggers/topics.h"
#include "server/notifications/reports.h"
#include "server/storage/db/commit_statuses.h"
#include "server/storage/db/deliveries.h"
#include "server/storage/git/history.h"
#include "server/storage/git/queue_branch.h"

namespace buildml::server {
namespace {

// How often a delivery is tried during an outage: for about five hours, with the default delay.
constexpr int kTriesWhileDown = 30;
constexpr absl::Duration kLongestRetryDelay = absl::Minutes(15);

// Cancels the runs of a pull request that was closed, or of a merge group that was destroyed.
absl::Status CancelRunsOfRef(Loop& loop, v1::Delivery& delivery) {
  const v1::Event& event = delivery.event();
  const bool is_group = IsQueueBranch(event.ref());
  const auto is_of_event = [&](const v1::Run& run) {
    if (run.repository() != delivery.repository() || run.ref() != event.ref()) return false;
    const std::string& commit = CommitOfDestroyedGroup(event);
    return !is_group || (run.event() == EnumWord(v1::EVENT_KIND_MERGE_GROUP) &&
                         (commit.empty() || run.commit() == commit));
  };
  std::vector<int64_t> ids;
  RETURN_IF_ERROR(loop.Call([&](LoopContext& ctx) {
    for (const auto& [id, live] : ctx.scheduler.runs()) {
      if (is_of_event(live.run()) && !HasEnded(live.run().state())) ids.push_back(live.run().id());
    }
    for (const int64_t id : ids) {
      // A second cancel would stop the jobs that clean up after the first.
      if (!ctx.scheduler.runs().at(RunId{id}).record().cancel_reason().empty()) continue;
      ctx.scheduler.Cancel(
          RunId{id}, {}, ctx.now,
          is_group ? "its merge group was destroyed" : "its pull request was closed");
    }
    return ForgetStatusesOfRef(ctx.database, delivery.repository(), event.ref(), ctx.now);
  }));
  const char* const fate = is_group ? "the merge group was destroyed" : "it was closed";
  delivery.set_reason(
      ids.empty() ? absl::StrCat(fate, ", with no run under way")
                  : absl::StrCat(fate, ", which cancelled run ", absl::StrJoin(ids, " and ")));
  return absl::OkStatus();
}

// Whether the event takes a release back, after which its tag may be gone too.
bool WithdrawsRelease(const v1::Event& event) {
  const auto action = event.values().find("action");
  return event.kind() == v1::EVENT_KIND_RELEASE && action != event.values().end() &&
         (action->second == "deleted" || action->second == "unpublished");
}

bool HasCommit(const Mirrors& mirrors, const v1::Repo& repo, const std::string& commit) {
  const absl::StatusOr<git::Repository> mirror = mirrors.Open(Mirrors::MirrorOf(repo.name()));
  if (!mirror.ok() || commit.empty()) return false;
  const absl::StatusOr<std::vector<std::string>> found = FindCommits(*mirror, {commit});
  return found.ok() && !found->front().empty();
}

void RefuseFork(const v1::Repo& repo, v1::Delivery& delivery) {
  const bool is_call = delivery.source() == v1::DELIVERY_SOURCE_API;
  delivery.set_reason(absl::StrCat(
      is_call ? "no webhook has said that this pull request is the repository's own, so it counts "
                "as a fork's"
              : "the pull request is a fork's",
      "; to build forks, run `buildctl-ml repo set ", repo.name(), " --fork-builds`"));
  // An API call's delivery fails, so that a CI job waiting for it does not pass with nothing built.
  if (is_call) delivery.set_state(v1::DELIVERY_STATE_FAILED);
}

// A forge can send its webhook a moment before it serves the commit, so every error gets some
// tries.
bool IsWorthAnotherTry(const absl::Status& error, int tries, const RetryPolicy& policy) {
  const bool is_outage = absl::IsUnavailable(error) || absl::IsResourceExhausted(error);
  return tries < (is_outage ? kTriesWhileDown : policy.tries);
}

// The state of the delivery's own commit status after a try, if that has changed.
std::optional<v1::StatusState> StateToReport(const v1::Delivery& delivery,
                                             const absl::Status& acted, CommitFound found) {
  if (found >= CommitFound::kOnRef && (acted.ok() || !delivery.pipelines().empty())) {
    return v1::STATUS_STATE_SUCCEEDED;
  }
  if (delivery.state() == v1::DELIVERY_STATE_PENDING) {
    if (absl::IsUnavailable(acted)) return v1::STATUS_STATE_RUNNING;
    return std::nullopt;
  }
  // No failure is reported on a commit that is not on the event's ref, since it may be sound on
  // another.
  if (!acted.ok() && found != CommitFound::kElsewhere) return v1::STATUS_STATE_FAILED;
  if (delivery.retries() > 0) return v1::STATUS_STATE_CANCELLED;
  return std::nullopt;
}

absl::Status StoreEffects(LoopContext& ctx, const v1::Repo& repo, const v1::Delivery& delivery,
                          const absl::Status& acted, CommitFound found,
                          const std::vector<v1::Run>& unstarted) {
  if (const std::optional<v1::StatusState> state = StateToReport(delivery, acted, found)) {
    RETURN_IF_ERROR(ReportDelivery(ctx.database, delivery, *state, ctx.now));
  }
  if (delivery.state() == v1::DELIVERY_STATE_PENDING) return absl::OkStatus();
  for (const v1::Run& run : unstarted) RETURN_IF_ERROR(ReportUnstarted(ctx.database, run, ctx.now));
  const v1::Event& event = delivery.event();
  if (event.deleted())
    RETURN_IF_ERROR(ForgetStatusesOfRef(ctx.database, repo.name(), event.ref(), ctx.now));
  const bool is_latest_push =
      event.kind() == v1::EVENT_KIND_PUSH && (event.deleted() || found == CommitFound::kAtTip);
  return is_latest_push ? NotePushSeen(ctx.database, repo, event) : absl::OkStatus();
}

// Queues a notification for each pipeline that a failed delivery could not start, or one for the
// delivery itself if it could read none.
absl::Status QueueFailures(LoopContext& ctx, const Receivers& receivers, const v1::Repo& repo,
                           const v1::Delivery& delivery, std::vector<v1::Run> unstarted) {
  if (delivery.pipelines().empty()) {
    v1::Run& run = unstarted.emplace_back(RunOfDelivery(delivery));
    run.set_pipeline(delivery.event().pipeline());
    run.set_state(v1::RUN_STATE_FAILED);
    run.set_reason(delivery.reason());
  }
  const bool is_protected =
      !delivery.event().has_pull_request() && IsProtected(repo, delivery.event().ref());
  for (v1::Run& run : unstarted) {
    if (run.state() != v1::RUN_STATE_FAILED) continue;
    if (run.scope().empty()) run.set_scope(is_protected ? kProtectedScope : run.ref());
    run.set_actor(delivery.event().actor());
    run.set_pull_request(delivery.event().pull_request().number());
    *run.mutable_create_time() = delivery.receive_time();
    RETURN_IF_ERROR(QueueFailedStart(ctx.database, receivers, run, ctx.now));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status DeliveryHandler::ActOn(const v1::Repo& repo, v1::Delivery& delivery,
                                    const Mirrors::Cancelled& cancelled, CommitFound& found,
                                    std::vector<v1::Run>& unstarted) {
  v1::Event& event = *delivery.mutable_event();
  if (IsQueueBranch(event.ref())) {
    if (event.deleted()) return CancelRunsOfRef(loop_, delivery);
    ASSIGN_OR_RETURN(const std::vector<v1::Delivery> others,
                     readers_.Get(DeliveriesOfRef, repo.name(), event.ref()));
    if (WasGroupDestroyed(others, delivery))
      delivery.set_reason("the merge group has been destroyed");
  }
  if (event.deleted()) delivery.set_reason(event.ref() + " was deleted");
  if (event.has_pull_request()) {
    ASSIGN_OR_RETURN(const std::vector<v1::Delivery> others,
                     readers_.Get(DeliveriesOfRef, repo.name(), event.ref()));
    delivery.set_reason(ReconcilePullRequest(others, delivery));
    if (event.pull_request().base_branch().empty()) {
      event.mutable_pull_request()->set_base_branch(repo.default_branch());
    }
  }
  if (!delivery.reason().empty()) return absl::OkStatus();
  if (event.pull_request().closed()) return CancelRunsOfRef(loop_, delivery);
  if (event.has_pull_request()) {
    if (!event.pull_request().same_repository() && !repo.fork_builds()) {
      RefuseFork(repo, delivery);
      return absl::OkStatus();
    }
    // Saves the reconciled delivery before any run starts, since statuses are addressed by the head
    // branch and project in the stored one.
    RETURN_IF_ERROR(loop_.Call(
        [&delivery](LoopContext& ctx) { return UpdateDelivery(ctx.database, delivery, ctx.now); }));
  }
  const absl::StatusOr<EventCommit> at = LocateEvent(calls_, mirrors_, repo, event, cancelled);
  if (absl::IsNotFound(at.status()) && WithdrawsRelease(event)) {
    delivery.set_reason(Printable(at.status().message()));
    return absl::OkStatus();
  }
  if (absl::IsNotFound(at.status()) && HasCommit(mirrors_, repo, event.commit())) {
    found = CommitFound::kElsewhere;
  }
  RETURN_IF_ERROR(at.status());
  found = at->commit == at->tip ? CommitFound::kAtTip : CommitFound::kOnRef;
  event.set_commit(at->commit);
  event.clear_may_be_tag();
  if (!at->tag.empty()) {
    // Stores the ref before any run starts, so that a restart cannot take the name for a branch.
    event.set_ref(at->tag);
    RETURN_IF_ERROR(loop_.Call(
        [&delivery](LoopContext& ctx) { return UpdateDelivery(ctx.database, delivery, ctx.now); }));
  }
  return StartPipelines(readers_, runs_, limits_, repo, *at, delivery, unstarted, cancelled);
}

absl::Status DeliveryHandler::Handle(const v1::Repo& repo, v1::Delivery delivery,
                                     const Mirrors::Cancelled& cancelled) {
  delivery.clear_reason();
  delivery.clear_pipelines();
  CommitFound found = CommitFound::kNo;
  std::vector<v1::Run> unstarted;
  absl::Status acted = ActOn(repo, delivery, cancelled, found, unstarted);
  if (!acted.ok() && cancelled()) return acted;

  const absl::Duration delay =
      std::min(retry_.delay * (int64_t{1} << std::min(delivery.retries(), 20)), kLongestRetryDelay);
  const bool retry = !acted.ok() && IsWorthAnotherTry(acted, delivery.retries() + 1, retry_);
  if (!acted.ok()) delivery.set_reason(PrintableLines(acted.message()));
  if (retry) {
    delivery.set_retries(delivery.retries() + 1);
  } else if (!acted.ok() ||
             std::ranges::any_of(delivery.pipelines(), &v1::PipelineOutcome::failed)) {
    delivery.set_state(v1::DELIVERY_STATE_FAILED);
    LogWarning("delivery ", delivery.id(), " for ", repo.name(),
               " failed: ", acted.ok() ? "a pipeline could not start" : acted.message());
  } else if (delivery.state() != v1::DELIVERY_STATE_FAILED) {
    delivery.set_state(v1::DELIVERY_STATE_DONE);
  }
  RETURN_IF_ERROR(loop_.Call([&](LoopContext& ctx) -> absl::Status {
    RETURN_IF_ERROR(UpdateDelivery(ctx.database, delivery, ctx.now + delay));
    // A commit that is not on the event's ref, as after a force push, is no failure of that ref.
    if (delivery.state() == v1::DELIVERY_STATE_FAILED && found != CommitFound::kElsewhere) {
      RETURN_IF_ERROR(QueueFailures(ctx, receivers_, repo, delivery, unstarted));
    }
    return StoreEffects(ctx, repo, delivery, acted, found, unstarted);
  }));
  notifier_.Notify(DeliveryTopic(delivery.id()));
  notifier_.Notify(kOutboxTopic);
  notifier_.Notify(kNotificationsTopic);
  return absl::OkStatus();
}

}  // namespace buildml::server
