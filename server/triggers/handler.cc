#include "server/triggers/handler.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/api/terms.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "server/grants/scope.h"
#include "server/statuses/outbox.h"
#include "server/triggers/deliveries.h"
#include "server/triggers/launcher.h"
#include "server/triggers/pull_requests.h"

namespace buildml::server {
namespace {

// With the default delay, these last about five hours.
constexpr int kTriesWhileDown = 30;
constexpr absl::Duration kLongestRetryDelay = absl::Minutes(15);

absl::Status CancelPullRequest(Core& core, v1::Delivery& delivery) {
  std::vector<int64_t> ids;
  RETURN_IF_ERROR(core.loop.Call([&](Turn& turn) {
    for (const auto& [id, live] : turn.scheduler.runs()) {
      const v1::Run& run = live.run();
      if (run.repository() == delivery.repository() && run.ref() == delivery.event().ref() &&
          !HasEnded(run.state())) {
        ids.push_back(run.id());
      }
    }
    for (const int64_t id : ids) {
      turn.scheduler.Cancel(RunId{id}, {}, turn.now, "its pull request was closed");
    }
    return absl::OkStatus();
  }));
  delivery.set_reason(ids.empty() ? "it was closed, with no run under way"
                                  : absl::StrCat("it was closed, which cancelled run ",
                                                 absl::StrJoin(ids, " and ")));
  return absl::OkStatus();
}

absl::Status ActOn(Core& core, const v1::Repo& repo, v1::Delivery& delivery,
                   const Mirrors::Cancelled& cancelled) {
  v1::Event& event = *delivery.mutable_event();
  if (event.deleted()) delivery.set_reason(event.ref() + " was deleted");
  if (event.has_pull_request()) {
    ASSIGN_OR_RETURN(const std::vector<v1::Delivery> others,
                     core.readers.Get(DeliveriesOfRef, repo.name(), event.ref()));
    delivery.set_reason(ReconcilePullRequest(others, delivery));
    if (event.pull_request().base_branch().empty()) {
      event.mutable_pull_request()->set_base_branch(repo.default_branch());
    }
  }
  if (!delivery.reason().empty()) return absl::OkStatus();
  if (event.pull_request().closed()) return CancelPullRequest(core, delivery);
  ASSIGN_OR_RETURN(const EventCommit at, LocateEvent(core.mirrors, repo, event, cancelled));
  event.set_commit(at.commit);
  return LaunchPipelines(core, repo, at, delivery);
}

// A forge can send its webhook a moment before it serves the commit, so every error gets some
// tries.
bool IsWorthAnotherTry(const absl::Status& error, int tries, const RetryPolicy& policy) {
  const bool is_outage = absl::IsUnavailable(error) || absl::IsResourceExhausted(error);
  return tries < (is_outage ? kTriesWhileDown : policy.tries);
}

absl::Status QueueFailedStarts(Turn& turn, const v1::Delivery& delivery) {
  const v1::Event& event = delivery.event();
  v1::Run run;
  run.set_repository(delivery.repository());
  run.set_event(EnumWord(event.kind()));
  run.set_ref(event.ref());
  run.set_commit(event.commit());
  run.set_delivery_id(delivery.id());
  if (event.has_pull_request() && !event.pull_request().same_repository()) {
    run.set_scope(kForkScopePrefix + event.ref());
  }
  for (const v1::PipelineOutcome& outcome : delivery.pipelines()) {
    if (!outcome.failed()) continue;
    run.set_pipeline(outcome.pipeline());
    RETURN_IF_ERROR(QueueFailedStart(turn.database, run, outcome.reason(), turn.now));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status HandleDelivery(Core& core, const v1::Repo& repo, v1::Delivery delivery,
                            const Mirrors::Cancelled& cancelled) {
  delivery.clear_reason();
  delivery.clear_pipelines();
  absl::Status acted = ActOn(core, repo, delivery, cancelled);
  if (!acted.ok() && cancelled()) return acted;

  const RetryPolicy& policy = core.settings.plan.retry;
  const absl::Duration delay =
      std::min(policy.delay * (int64_t{1} << std::min(delivery.retries(), 20)), kLongestRetryDelay);
  const bool retry = !acted.ok() && IsWorthAnotherTry(acted, delivery.retries() + 1, policy);
  if (!acted.ok()) delivery.set_reason(PrintableLines(acted.message()));
  if (retry) {
    delivery.set_retries(delivery.retries() + 1);
  } else if (!acted.ok() ||
             std::ranges::any_of(delivery.pipelines(), &v1::PipelineOutcome::failed)) {
    delivery.set_state(v1::DELIVERY_STATE_FAILED);
    LogWarning("delivery ", delivery.id(), " for ", repo.name(),
               " failed: ", acted.ok() ? "a pipeline could not start" : acted.message());
  } else {
    delivery.set_state(v1::DELIVERY_STATE_DONE);
  }
  RETURN_IF_ERROR(core.loop.Call([&](Turn& turn) -> absl::Status {
    RETURN_IF_ERROR(UpdateDelivery(turn.database, delivery, turn.now + delay));
    return retry ? absl::OkStatus() : QueueFailedStarts(turn, delivery);
  }));
  core.notifier.Notify(DeliveryTopic(delivery.id()));
  core.notifier.Notify(kOutboxTopic);
  return absl::OkStatus();
}

}  // namespace buildml::server
