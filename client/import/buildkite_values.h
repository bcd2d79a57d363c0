// From Buildkite's variables and conditions to buildml's expressions.

#ifndef CLIENT_IMPORT_BUILDKITE_VALUES_H_
#define CLIENT_IMPORT_BUILDKITE_VALUES_H_

#include <string>

#include "client/import/node.h"
#include "client/import/step.h"
#include "client/import/term.h"
#include "client/import/translation.h"

namespace buildml::importer {

class BuildkiteValues {
 public:
  explicit BuildkiteValues(Translation& translation);

  // Reads the pipeline's own `env`, whose variables later values can use.
  void ReadPipelineEnv(const Value& env, Problems& problems);
  // A scalar, as `pipeline upload` would fill in its variables.
  Term Interpolate(const Value& scalar);
  // The same for a command, whose variables are read when it runs. `step_env` is its step's.
  Term InterpolateCommand(const Value& scalar, const Variables& step_env);
  // Whether a step runs, by its `if`, `branches` and `skip`.
  Term ConditionOf(const Value& step);
  // Declares the parameter that stands for a field of a block or an input step.
  void AddField(const Value& field, Problems& problems);

  // The pipeline's `env` and `params`, once all its steps have been read.
  Node Env() const;
  const Node& params() const { return params_; }

 private:
  Term Expand(const Value& scalar, const Variables* step_env);
  // The value of a variable when the pipeline is uploaded.
  Term ValueOf(const std::string& name, const Location& at);
  Term Translate(const Term& source, const Location& at);
  Term BranchFilter(const Value& branches);

  Translation& translation_;
  Variables built_in_;
  Variables env_;
  Node params_;
  Node param_env_;  // A variable for each parameter.
};

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_BUILDKITE_VALUES_H_
