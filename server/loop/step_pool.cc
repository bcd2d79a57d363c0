#include "server/loop/step_pool.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace buildml::server {

StepPool::StepPool(Loop& loop, size_t threads)
    : loop_(loop), threads_(std::make_unique<boost::asio::thread_pool>(threads)) {}

StepPool::~StepPool() = default;

void StepPool::Start(std::shared_ptr<ServerStep> step, CancelFlag cancelled) {
  boost::asio::post(*threads_, [this, step = std::move(step), cancelled = std::move(cancelled)] {
    StepContext context(cancelled, [this, &step](StepContext::Answer answer) {
      loop_.Post([step, answer = std::move(answer)](LoopContext& ctx) { return answer(ctx); });
    });
    step->Run(context);
  });
}

}  // namespace buildml::server
