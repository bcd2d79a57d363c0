// One attempt, from its assignment to its deletion.

#ifndef AGENT_ATTEMPT_ATTEMPT_H_
#define AGENT_ATTEMPT_ATTEMPT_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "agent/attempt/log_shipper.h"
#include "agent/attempt/services.h"
#include "agent/attempt/terminal.h"
#include "agent/runners/job.h"
#include "agent/runners/supervisor.h"
#include "agent/state/job_log.h"

namespace buildml::agent {

// A thread takes the attempt on from wherever its folder says it is, so a new attempt and one that
// an earlier agent left are treated alike. No method waits for that thread, and all are
// thread-safe. Destruction does wait, and leaves a running job running.
class Attempt {
 public:
  // When this returns the reporter knows of the attempt, and one from disk holds its caches.
  // `launcher` must outlive it.
  Attempt(AttemptFolder folder, records::Order order, Services services, Launcher& launcher);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt();

  void Stop() { stop_.Raise(); }
  void GoOn() const { EndHold(job_.folder); }
  void Reconnected() { reconnected_ = true; }
  // Deletes the attempt, stopping it first if need be.
  void Forget();
  // Makes the thread go without changing the attempt, for the next agent to adopt.
  void Leave();
  // As AttemptTable::OpenTerminal.
  absl::StatusOr<Terminal> OpenTerminal(const Visit& visit);

  const v1::JobSpec& spec() const { return job_.spec(); }
  // Whether it may still have processes or a container.
  bool active() const { return active_; }
  // Whether the thread is done.
  bool finished() const { return finished_; }

 private:
  void Adopt();
  void Run();
  // Each returns nothing once it is told to leave.
  std::optional<v1::Outcome> RunAndShipLog();
  std::optional<v1::Outcome> Execute(const Note& note, LogShipper& shipper);
  std::optional<v1::Outcome> RunOnce(const Note& note, LogShipper& shipper);
  absl::Status Launch(const Note& note);
  void SetEnterable(bool enterable);
  v1::Outcome TakeResult(const Note& note);
  void Deliver(const Note& note, v1::Outcome& result);
  void RememberBuild();
  void End(const v1::Outcome& outcome);
  // Gives back the caches, or holds them and the host while processes may remain.
  void SettleResources();
  // False once it is told to leave.
  bool OutlastRemains();
  void CleanUp();
  void ReportHold();
  void Report(v1::AttemptPhase phase, const v1::Outcome* outcome = nullptr);
  v1::AttemptReport Describe(v1::AttemptPhase phase) const;

  const Services services_;
  Launcher& launcher_;
  // Only the thread may use its launch.
  Job job_;
  const bool on_disk_;
  // Whether it began before the host last started.
  const bool rebooted_;
  bool launched_ = false;
  bool has_remains_ = false;
  std::optional<absl::Time> hold_end_;

  std::mutex terminal_mutex_;
  bool enterable_ = false;
  // Made for the first terminal.
  std::shared_ptr<Interrupt> terminals_ended_;

  Interrupt stop_;
  Interrupt leave_;
  // Raised by Forget and by Leave.
  Interrupt dismissed_;
  std::atomic<bool> reconnected_ = false;
  std::atomic<bool> forgotten_ = false;
  std::atomic<bool> active_ = true;
  std::atomic<bool> finished_ = false;
  std::thread thread_;
};

}  // namespace buildml::agent

#endif  // AGENT_ATTEMPT_ATTEMPT_H_
