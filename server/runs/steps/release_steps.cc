#include "server/runs/steps/release_steps.h"

#include <utility>

namespace buildml::server {
namespace {

// Enough that a few long copies do not hold up the moving of other tags.
constexpr size_t kTaggingThreads = 8;
// There are many threads, because a group that waits for its turn at a destination keeps its
// thread.
constexpr size_t kPublishingThreads = 32;

}  // namespace

ReleaseSteps::ReleaseSteps(Loop& loop, ImageTagger& tagger, publish::Publisher& publisher)
    : tagger_(tagger),
      publisher_(publisher),
      tagging_(loop, {.threads = kTaggingThreads}),
      publishing_(loop, {.threads = kPublishingThreads}) {}

void ReleaseSteps::OnCommitted(const Changes& changes) {
  for (const JobOrder& order : changes.release) {
    tagging_.Start("", tagger_.MakeStep(order), under_way_[order.job] = CancelFlag());
  }
  for (const std::vector<JobOrder>& orders : changes.publish) {
    const CancelFlag cancelled;
    for (const JobOrder& order : orders) under_way_[order.job] = cancelled;
    publishing_.Start("", publisher_.MakeStep(orders), cancelled);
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
