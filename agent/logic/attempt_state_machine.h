// The steps of an attempt, and its reports to the server on the way.

#ifndef AGENT_LOGIC_ATTEMPT_STATE_MACHINE_H_
#define AGENT_LOGIC_ATTEMPT_STATE_MACHINE_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "buildml/v1/agent.pb.h"

namespace buildml::agent {

// Whether a job's set-up takes anything from the server, the stores or the engine.
bool Fetches(const v1::JobSpec& spec);

// The steps of one attempt. The agent may die during or after any of them, and the next agent goes
// on from what the attempt's folder holds. Not thread-safe.
class AttemptStateMachine {
 public:
  // The work of the steps, in their order.
  class Effects {
   public:
    virtual ~Effects() = default;

    virtual absl::Status WriteOrder() = 0;
    // Sets the job up and starts a supervisor. False: `failure` says why not.
    virtual bool Launch(v1::Outcome& failure) = 0;
    // Waits for the job to end, and returns its result. Nothing: the wait was cut short.
    virtual std::optional<v1::Outcome> AwaitResult() = 0;
    // If `result` shows that nothing of the job ran and another set-up may help, removes the lock
    // file and returns true.
    virtual bool UndoLaunch(const v1::Outcome& result) = 0;
    virtual bool HasUploads(const v1::Outcome& result) const = 0;
    // Gives the server the outputs, and adds them to `outcome`.
    virtual void Deliver(v1::Outcome& outcome) = 0;
    // Gives the server the rest of the log. False if that was cut short, in which case Launch or
    // Deliver may have been too, so `outcome` must not be recorded.
    virtual bool CloseLog(v1::Outcome& outcome) = 0;
    virtual void WriteOutcome(const v1::Outcome& outcome) = 0;
    // CleanUp and DeleteOnceForgotten return false if they were cut short.
    virtual bool CleanUp() = 0;
    virtual bool DeleteOnceForgotten() = 0;

    virtual void Report(v1::AttemptReport report) = 0;
    // Keeps `report` to be sent only if the stream starts anew before the next report.
    virtual void Remember(const v1::AttemptReport& report) = 0;
  };

  // The state in which an earlier agent left the attempt's folder.
  struct RecoveredState {
    // The host has restarted since the order was written.
    bool rebooted = false;
    // A supervisor has the job, or has had it.
    bool launched = false;
    bool has_result = false;
    std::optional<v1::Outcome> outcome;
  };

  // `assignment` and `effects` must outlive the state machine.
  AttemptStateMachine(const v1::Assignment& assignment, Effects& effects)
      : assignment_(assignment), effects_(effects) {}

  // Call Begin for a new attempt, or Adopt for one found on disk, before anything else. Each passes
  // a first report to Effects before it returns.
  void Begin();
  void Adopt(RecoveredState recovered);

  // Takes the next step. False if none is left, or if it was cut short and is still the next.
  bool Advance();

  // Says how far the attempt has come.
  void Report(v1::AttemptPhase phase) { effects_.Report(Describe(phase)); }

  // Whether a supervisor may have been started.
  bool launched() const { return launched_; }
  // Whether the attempt's outcome has been reported.
  bool ended() const { return step_ > Step::kReportEnd; }

 private:
  enum class Step : uint8_t {
    kWriteOrder,
    kLaunch,
    kAwaitResult,
    kDeliver,
    kCloseLog,
    kWriteOutcome,
    kReportEnd,
    kCleanUp,
    kDelete,
    kNone,
  };

  // Each of these methods takes a step, and returns the next.
  Step Take(Step step);
  Step WriteOrder();
  Step Launch();
  Step AwaitResult();
  Step ReportEnd();
  v1::AttemptReport Describe(v1::AttemptPhase phase) const;

  const v1::Assignment& assignment_;
  Effects& effects_;
  Step step_ = Step::kWriteOrder;
  bool launched_ = false;
  bool may_launch_again_ = true;
  v1::Outcome outcome_;
};

}  // namespace buildml::agent

#endif  // AGENT_LOGIC_ATTEMPT_STATE_MACHINE_H_
