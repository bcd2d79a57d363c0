// Work that the server does for a job away from the loop, because it blocks: preparing the job,
// moving its tags, or publishing its files.

#ifndef SERVER_LOOP_SERVER_STEP_H_
#define SERVER_LOOP_SERVER_STEP_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "server/loop/loop_context.h"

namespace buildml::server {

// Copies share one flag, which any thread may raise.
class CancelFlag {
 public:
  void Raise() const { *raised_ = true; }
  bool raised() const { return *raised_; }

 private:
  std::shared_ptr<std::atomic<bool>> raised_ = std::make_shared<std::atomic<bool>>(false);
};

// A job's reason while it waits for something outside: "waiting for WHAT since TIME".
std::string WaitingFor(const std::string& what, absl::Time since);

// How a step learns that it must stop, and how it gives its results.
class StepContext {
 public:
  using Answer = std::function<absl::Status(LoopContext&)>;

  // `post` hands an answer to the loop, to be run there.
  StepContext(CancelFlag cancelled, std::function<void(Answer)> post)
      : cancelled_(std::move(cancelled)), post_(std::move(post)) {}

  // Sets the deadline, counting from now. A step calls it once it has read its job's limit.
  void SetTimeLimit(absl::Duration limit) { deadline_ = SteadyNow() + limit; }
  // True once the step is cancelled or past its deadline.
  bool ShouldStop() const { return cancelled_.raised() || SteadyNow() > deadline_; }

  // Has the loop run `answer`, unless the step is cancelled by then. So if the answer of a step
  // that stopped early does run, the step ran out of time.
  void Post(Answer answer) const {
    post_([cancelled = cancelled_, answer = std::move(answer)](LoopContext& ctx) {
      return cancelled.raised() ? absl::OkStatus() : answer(ctx);
    });
  }

  // Shows `reason`, such as one from WaitingFor, as that of the jobs of `orders`, until they are
  // answered. An empty one puts the usual reason back. Each change writes the jobs to the database.
  void ShowWait(std::vector<JobOrder> orders, std::string reason) const;

 private:
  const CancelFlag cancelled_;
  const std::function<void(Answer)> post_;
  absl::Time deadline_ = absl::InfiniteFuture();
};

// One piece of blocking work for a job. The scheduler orders a step again after a restart, so
// running one twice must do no harm.
class ServerStep {
 public:
  virtual ~ServerStep() = default;
  // May block. The step lives until the answers that it posts have been committed or dropped.
  virtual void Run(StepContext& context) = 0;
};

}  // namespace buildml::server

#endif  // SERVER_LOOP_SERVER_STEP_H_
