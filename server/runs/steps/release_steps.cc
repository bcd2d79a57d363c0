#include "server/runs/steps/release_steps.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace buildml::server {
namespace {

// Shared out by run. A beginning reads every wheel that has not been checked before.
constexpr WorkerPool::Limits kBeginningThreads = {.threads = 32, .threads_per_key = 8};
// Shared out by remote.
constexpr WorkerPool::Limits kSendingThreads = {.threads = 256, .threads_per_key = 8};

// Begins a step, and leaves the rest of it to its remote's share of `sending`.
class Beginning final : public ServerStep {
 public:
  Beginning(std::shared_ptr<SendingStep> step, CancelFlag cancelled, StepPool& sending)
      : step_(std::move(step)), cancelled_(std::move(cancelled)), sending_(sending) {}

  void Run(StepContext& context) override {
    const std::string remote = step_->Begin(context);
    if (remote.empty()) return step_->Run(context);
    sending_.Start(remote, step_, cancelled_);
  }

 private:
  const std::shared_ptr<SendingStep> step_;
  const CancelFlag cancelled_;
  StepPool& sending_;
};

}  // namespace

ReleaseSteps::ReleaseSteps(Loop& loop, ImageTagger& tagger, publish::Publisher& publisher)
    : tagger_(tagger),
      publisher_(publisher),
      tagging_(loop, kSendingThreads),
      publishing_(loop, kSendingThreads),
      beginning_(loop, kBeginningThreads) {}

void ReleaseSteps::Start(StepPool& sending, RunId run, std::shared_ptr<SendingStep> step,
                         const CancelFlag& cancelled) {
  beginning_.Start(absl::StrCat(Raw(run)),
                   std::make_shared<Beginning>(std::move(step), cancelled, sending), cancelled);
}

void ReleaseSteps::OnCommitted(const Changes& changes) {
  for (const JobOrder& order : changes.release) {
    Start(tagging_, order.job.run, tagger_.MakeStep(order), under_way_[order.job] = CancelFlag());
  }
  for (const std::vector<JobOrder>& orders : changes.publish) {
    const CancelFlag cancelled;
    for (const JobOrder& order : orders) under_way_[order.job] = cancelled;
    Start(publishing_, orders.front().job.run, publisher_.MakeStep(orders), cancelled);
  }
  for (const ChangedJob& change : changes.jobs) {
    if (change.record.releasing()) continue;
    const auto ended = under_way_.extract({change.run, change.record.job().index()});
    if (!ended.empty()) ended.mapped().Raise();
  }
}

void ReleaseSteps::CancelAll() {
  for (const auto& [job, cancelled] : std::exchange(under_way_, {})) cancelled.Raise();
}

}  // namespace buildml::server
