// Running a job's scripts in turn: its `run` or its `steps`, and then its `finally`.

#ifndef AGENT_RUNNERS_SUPERVISOR_SCRIPT_SEQUENCE_H_
#define AGENT_RUNNERS_SUPERVISOR_SCRIPT_SEQUENCE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "agent/runners/supervisor/outcome.h"
#include "agent/runners/supervisor/script_host.h"
#include "agent/runners/supervisor/step_context.h"
#include "agent/runners/supervisor/supervisor_poller.h"
#include "agent/state/job.h"
#include "agent/state/job_log.h"

namespace buildml::agent {

// Decides which script runs next and for how long, holds the job for a shell, and records what came
// of each script. The first thing that goes wrong decides the job's outcome. Once the job has been
// stopped, the steps that still want to run share the agent's time limit for `finally`. The
// arguments must outlive it.
class ScriptSequence {
 public:
  ScriptSequence(const Job& job, ScriptHost& host, SupervisorPoller& poller, JobLog& log);

  // Runs the scripts, and leaves the processes that outlive them. An error is the host's fault.
  absl::StatusOr<Observed> Run();
  // Adds the steps and their values to `outcome`. Their places in the log are JobLog's positions,
  // until ResolveLogOffsets.
  void Describe(v1::Outcome& outcome) const;

 private:
  enum class Ending : uint8_t {
    kByItself,
    kOwnTimeLimit,
    kJobTimeLimit,
    // The time that is left to a stopped job, or to `finally`, ran out.
    kLastTimeLimit,
    kCancelled,
    kExcess,
  };

  bool HasSteps() const { return !job_.spec().steps().empty(); }
  bool IsFinally(int index) const { return index == step_count_; }
  const v1::Step& StepAt(int index) const;

  absl::Status RunStep(int index);
  absl::Status RunFinally();
  absl::Status Execute(int index, const Script& script);
  absl::StatusOr<Ending> Follow(int index);
  void Judge(int index, Ending ending, const ScriptEnd& end);

  bool HasNews() const { return poller_.requested() != noticed_; }
  // Takes in a request to stop, or the end of the job's time, which came during or before `index`.
  void NoticeStop(StopReason reason, int index);
  void StartLastStretch();
  // Makes the script at `index` the one that decides the outcome. False if an earlier one has.
  bool Decide(int index);

  void Open(int index);
  void WriteHeading(int index, absl::string_view suffix);
  void Close(int index);
  void Skip(int index, const std::string& why);
  // Fails a step for something other than its exit status.
  void Refuse(int index, v1::FailureKind kind, const std::string& message);
  void Hold(const std::string& when);
  void Publish();

  const Job& job_;
  ScriptHost& host_;
  SupervisorPoller& poller_;
  JobLog& log_;
  // Without `finally`. A plain `run` counts as one step.
  const int step_count_;
  StepContext context_;
  // Only its steps are set.
  v1::Outcome results_;
  Observed observed_;
  JobStatus status_;
  StopReason noticed_ = StopReason::kNone;
  absl::Time deadline_;
  // Whether `deadline_` is no longer the job's own, since the job has been stopped.
  bool in_last_stretch_ = false;
  std::optional<int> decided_by_;
  bool held_after_failure_ = false;
  bool lost_ = false;
};

// Turns the positions that ScriptSequence gave the outcome's steps into offsets of `log`.
void ResolveLogOffsets(JobLog& log, v1::Outcome& outcome);

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_SCRIPT_SEQUENCE_H_
