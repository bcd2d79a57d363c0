// One attempt, from its assignment to its deletion.

#ifndef AGENT_ATTEMPT_ATTEMPT_H_
#define AGENT_ATTEMPT_ATTEMPT_H_

#include <atomic>
#include <optional>
#include <thread>

#include "agent/attempt/services.h"
#include "agent/runners/job.h"
#include "agent/state/job_log.h"

namespace buildml::agent {

// A thread takes the attempt on from wherever its folder says it is, so a new attempt and one that
// an earlier agent left are treated alike. No method waits for that thread, and all are
// thread-safe. Destruction does wait, and leaves a running job running.
class Attempt {
 public:
  // An attempt that is already on disk is reported, and holds its caches, when this returns.
  Attempt(AttemptFolder folder, v1::Assignment assignment, const Services& services);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt();

  void Stop() { stop_.Raise(); }
  // Deletes the attempt, stopping it first if need be.
  void Forget();
  // Makes the thread go without changing the attempt, for the next agent to adopt.
  void Leave();

  // Whether it may still have processes or a container.
  bool active() const { return active_; }
  // Whether the thread is done.
  bool finished() const { return finished_; }

 private:
  void Adopt();
  void Run();
  // Each returns nothing once it is told to leave.
  std::optional<v1::Outcome> RunAndShipLog();
  std::optional<v1::Outcome> Execute(const Note& note, const std::function<void()>& log_grew);
  absl::Status Prepare(const Note& note);
  v1::Outcome TakeResult(const Note& note);
  void RememberBuild();
  void End(const v1::Outcome& outcome);
  // False if some remain.
  bool RemoveJobFiles();
  void Report(v1::AttemptPhase phase, const v1::Outcome* outcome = nullptr);

  const Services& services_;
  Job job_;
  bool on_disk_ = false;
  bool launched_ = false;

  Interrupt stop_;
  Interrupt leave_;
  // Raised by Forget and by Leave.
  Interrupt dismissed_;
  std::atomic<bool> forgotten_ = false;
  std::atomic<bool> active_ = true;
  std::atomic<bool> finished_ = false;
  std::thread thread_;
};

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_ATTEMPT_H_
