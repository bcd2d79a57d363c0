// Starts a step for each of the scheduler's orders to move tags or to publish, and cancels it when
// its jobs end.

#ifndef SERVER_RUNS_STEPS_RELEASE_STEPS_H_
#define SERVER_RUNS_STEPS_RELEASE_STEPS_H_

#include <map>
#include <memory>

#include "server/loop/step_pool.h"
#include "server/publish/destinations/publisher.h"
#include "server/publish/images/image_tagger.h"

namespace buildml::server {

// Only the loop's thread uses this, or the thread that has stopped the loop.
class ReleaseSteps {
 public:
  ReleaseSteps(Loop& loop, ImageTagger& tagger, publish::Publisher& publisher);
  ~ReleaseSteps() { CancelAll(); }

  void OnCommitted(const Changes& changes);
  // Cancels every step under way, and drops their answers.
  void CancelAll();

 private:
  void Start(StepPool& sending, RunId run, std::shared_ptr<SendingStep> step,
             const CancelFlag& cancelled);

  ImageTagger& tagger_;
  publish::Publisher& publisher_;
  std::map<JobRef, CancelFlag> under_way_;
  // Separate pools, because pipelines choose their registries and could fill one with silent ones.
  StepPool tagging_;
  StepPool publishing_;
  // Its steps start those of the other two, so it is destroyed first.
  StepPool beginning_;
};

}  // namespace buildml::server

#endif  // SERVER_RUNS_STEPS_RELEASE_STEPS_H_
