#include "server/loop/step_pool.h"

namespace buildml::server {

bool StepPool::Start(const std::string& key, std::shared_ptr<ServerStep> step,
                     CancelFlag cancelled) {
  return workers_.Post(key, [this, step = std::move(step), cancelled = std::move(cancelled)] {
    if (cancelled.raised()) return;
    StepContext context(cancelled, [this, &step](StepContext::Answer answer) {
      loop_.Post([step, answer = std::move(answer)](LoopContext& ctx) { return answer(ctx); });
    });
    step->Run(context);
  });
}

}  // namespace buildml::server
