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
#include "agent/logic/attempt_state_machine.h"
#include "agent/runners/job.h"
#include "agent/runners/supervisor.h"
#include "agent/state/job_log.h"

namespace buildml::agent {

// The effects of a Course, whose steps a thread takes. No public method waits for that thread, and
// all are thread-safe. Destruction does wait, and leaves a running job running.
class Attempt final : private Course::Effects {
 public:
  // When this returns the reporter knows of the attempt, and one from disk holds its caches.
  // `launcher` must outlive it.
  Attempt(AttemptFolder folder, records::Order order, Services services, Launcher& launcher);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt() override;

  void Stop() { stop_.Raise(); }
  void GoOn() const { EndHold(job_.folder); }
  // The stream has started anew, perhaps to a server that has lost some of the log.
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

  // These are cut short only by Leave.
  absl::Status WriteOrder() override;
  bool Launch(v1::Outcome& failure) override;
  std::optional<v1::Outcome> AwaitResult() override;
  bool UndoLaunch(const v1::Outcome& result) override;
  bool HasUploads(const v1::Outcome& result) const override;
  void Deliver(v1::Outcome& outcome) override;
  bool CloseLog(v1::Outcome& outcome) override;
  void WriteOutcome(const v1::Outcome& outcome) override;
  bool CleanUp() override;
  bool DeleteOnceForgotten() override;
  void Report(v1::AttemptReport report) override;
  void Remember(const v1::AttemptReport& report) override { services_.reporter.Remember(report); }

  // Unless it is open.
  void OpenLog();
  void DropLog();
  absl::Status SetUpAndStart();
  void SetEnterable(bool enterable);
  v1::Outcome TakeResult();
  void RememberBuild();
  // Gives back the caches, or holds them and the host while processes may remain.
  void SettleResources();
  // False once it is told to leave.
  bool OutlastRemains();
  void ReportHold();

  const Services services_;
  Launcher& launcher_;
  // Only the thread may use its launch.
  Job job_;
  const bool on_disk_;
  // Whether it began before the host last started.
  const bool rebooted_;
  Course course_;
  bool has_remains_ = false;
  std::optional<absl::Time> hold_end_;
  // Both are there from the set-up until the log is closed.
  std::optional<LogShipper> shipper_;
  std::optional<JobLog> log_;
  const Note note_ = [this](const std::string& text) { log_->WriteNote(text); };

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
