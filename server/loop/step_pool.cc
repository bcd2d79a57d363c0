#include "server/loop/step_pool.h"

namespace buildml::server {

bool StepPool::Start(const std::string& key, std::shared_ptr<ServerStep> step,
                     CancelFlag cancelled) {
  return workers_.Post(key, [this, step = std::move(step), cancelled = std::move(cancelled)] {
    if (cancelled.raised()) return;
    NoteProgress();
    StepContext context(cancelled, [this, &step](StepContext::Answer answer) {
      NoteProgress();
      loop_.Post([step, answer = std::move(answer)](LoopContext& ctx) { return answer(ctx); });
    });
    step->Run(context);
  });
}

bool StepPool::IsStuck(absl::Duration patience) const {
  const WorkerPool::Usage now = usage();
  return now.running >= threads_ && now.queued > 0 &&
         SteadyNow() - absl::FromUnixNanos(last_progress_nanos_) >= patience;
}

}  // namespace buildml::server
