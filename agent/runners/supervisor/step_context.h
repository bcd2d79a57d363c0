// What a job's steps pass on to each other, and the expressions that read it.

#ifndef AGENT_RUNNERS_SUPERVISOR_STEP_CONTEXT_H_
#define AGENT_RUNNERS_SUPERVISOR_STEP_CONTEXT_H_

#include <map>
#include <set>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "agent/runners/supervisor/script_variables.h"
#include "agent/state/job.h"
#include "agent/state/job_log.h"
#include "agent/workspace/values.h"

namespace buildml::agent {

// How a job stands, for the status functions. It can both have failed and be cancelled.
struct JobStatus {
  bool failed = false;
  bool cancelled = false;
};

// Every error is the job's fault, and its message holds no part of a secret. `job` and `log` must
// outlive it.
class StepContext {
 public:
  StepContext(const Job& job, JobLog& log);

  // Whether the step's condition holds.
  absl::StatusOr<bool> Wants(const v1::Step& step, JobStatus status) const;
  // The step's variables, over those that earlier steps passed on.
  absl::StatusOr<ScriptVariables> VariablesOf(const v1::Step& step) const;
  ScriptVariables PassedOn() const { return WithAgentsOwn(passed_); }

  // Takes in what a script that has ended wrote to $BUILDML_OUTPUT, $BUILDML_ENV and $BUILDML_PATH.
  // `id` is its step's, or empty.
  absl::Status TakeFiles(const std::string& id);
  // Records a step's `outcome` and `conclusion`.
  void Conclude(const std::string& id, const v1::StepResult& result);

  // The job's values: the last that any step wrote under each name.
  Values JobValues() const;

 private:
  class Evaluation;
  struct EndedStep {
    std::string outcome;
    std::string conclusion;
    Values outputs;
  };
  struct JobValue {
    std::string text;
    // Whether a later step reads it.
    bool is_read = false;
  };

  absl::Status TakeOutputs(const std::string& id);
  absl::Status TakeVariables();
  absl::Status TakePath();
  // Drops the job's values that hold a secret, since values are stored and shown as they are.
  absl::Status ScreenValues();
  absl::StatusOr<ScriptVariables> EvaluateVariables(const v1::Step& step) const;
  ScriptVariables WithAgentsOwn(ScriptVariables variables) const;

  const Job& job_;
  JobLog& log_;
  // The id and the name of each output that a step reads.
  std::set<std::pair<std::string, std::string>> read_outputs_;
  std::map<std::string, EndedStep> ended_;
  std::map<std::string, JobValue> values_;
  ScriptVariables passed_;
};

}  // namespace buildml::agent

#endif  // AGENT_RUNNERS_SUPERVISOR_STEP_CONTEXT_H_
