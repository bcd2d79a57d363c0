#include "agent/runners/supervisor/step_context.h"

#include <optional>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/compile/variables.h"
#include "agent/setup/environment.h"
#include "common/api/compile_folder.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/work_budget.h"
#include "common/pipeline/evaluator.h"
#include "common/pipeline/fill_in.h"
#include "common/pipeline/step_reader.h"

namespace buildml::agent {
namespace {

using pipeline::Value;

// Linux starts no program whose variables and arguments come to much more than twice this.
constexpr Bytes kMaxStepVariables = MiB(1);
constexpr Bytes kMaxPassedPath = KiB(64);
// The CPU time for one step's `if`, and as much for its variables. The supervisor can neither stop
// the job nor keep its time limit meanwhile.
constexpr absl::Duration kExpressionTime = absl::Seconds(2);

template <typename Work>
auto WithinBudget(Work work) {
  WorkBudget budget({.limit = kExpressionTime,
                     .task = "evaluating the step's expressions",
                     .advice = "move the work into its script"});
  return budget.Run([] { return false; }, work);
}

template <typename Map>
std::optional<std::string> TextUnder(const Map& map, const std::string& key) {
  const auto found = map.find(key);
  return found == map.end() ? std::nullopt : std::optional<std::string>(found->second);
}

absl::Status CheckAllVariables(const std::map<std::string, std::string>& variables) {
  Bytes total;
  for (const auto& [name, value] : variables) {
    RETURN_IF_ERROR(CheckVariable(name, value));
    total += Bytes(std::ssize(name) + std::ssize(value));
  }
  if (total <= kMaxStepVariables) return absl::OkStatus();
  return absl::InvalidArgumentError("the variables are past their limit of " +
                                    FormatBytes(kMaxStepVariables));
}

// Whether a message may quote the name of a line NAME=VALUE. A secret that holds "=", as base64
// does, reads as such a line, and its first part alone would not be masked.
bool MayQuoteName(JobLog& log, const std::string& name, const std::string& value) {
  return absl::StartsWith(log.Mask(absl::StrCat(name, "=", value)), name + "=");
}

absl::Status CheckPassedVariable(const std::string& name, const std::string& value) {
  if (absl::StartsWith(name, "BUILDML_")) {
    return absl::InvalidArgumentError(absl::StrCat("$", kEnvVariable, " sets ", name,
                                                   ", but buildml sets the BUILDML_ variables"));
  }
  return Annotate(CheckVariable(name, value), absl::StrCat("$", kEnvVariable));
}

}  // namespace

// Evaluates one expression of a step.
class StepContext::Evaluation {
 public:
  // With `step`, `env` holds that step's own variables too.
  Evaluation(const StepContext& context, const v1::Step* step, JobStatus status)
      : context_(context), step_(step), status_(status) {}

  absl::StatusOr<Value> Evaluate(const std::string& expression) {
    Value value = Compute(expression);
    const absl::Status status = diagnostics_.ToStatus();
    if (status.ok()) {
      // The log does not know a part of a secret, such as a member that fromJSON() took from one.
      if (value.origin() == kFromSecret && context_.log_.Mask(value.text()) == value.text()) {
        context_.log_.AddMask(value.text());
      }
      return value;
    }
    // A message may quote the start of a text, and a secret that is cut cannot be masked.
    if (read_secret_) return absl::InvalidArgumentError("an expression that reads a secret failed");
    // The message starts with a place in no file.
    const absl::string_view message = status.message().substr(0, status.message().find('\n'));
    const size_t colon = message.find(": ");
    return absl::InvalidArgumentError(message.substr(colon == std::string::npos ? 0 : colon + 2));
  }

 private:
  // The origin of a text that holds a secret. All else that is read here counts as the author's.
  static constexpr pipeline::Origin kFromSecret = pipeline::Origin::kStep;

  Value Compute(const std::string& expression) {
    const pipeline::Scope scope = {
        .look_up = [this](const pipeline::Reference& reference,
                          const pipeline::Location& /*at*/) { return LookUp(reference); },
        .status = [this](pipeline::Operation function) { return Status(function); }};
    return pipeline::Evaluate(pipeline::ParseFilledIn(expression, diagnostics_), scope,
                              diagnostics_);
  }

  Value Status(pipeline::Operation function) const {
    if (function == pipeline::Operation::kFailure) return Value::Bool(status_.failed);
    if (function == pipeline::Operation::kCancelled) return Value::Bool(status_.cancelled);
    return Value::Bool(!status_.failed && !status_.cancelled);
  }

  Value LookUp(const pipeline::Reference& reference) {
    std::optional<std::string> text;
    if (reference.context == pipeline::Context::kSteps) {
      text = OfStep(reference.path);
    } else if (reference.context == pipeline::Context::kEnv) {
      text = Variable(reference.path[0]);
    } else if (reference.context == pipeline::Context::kSecrets) {
      text = TextUnder(context_.job_.assignment.secrets(), reference.path[0]);
    }
    if (!text) return {};
    const bool secret = context_.log_.Mask(*text) != *text;
    read_secret_ = read_secret_ || secret;
    return Value::Text(*std::move(text), secret ? kFromSecret : pipeline::Origin::kAuthor);
  }

  std::optional<std::string> OfStep(const std::vector<std::string>& path) const {
    const auto step = context_.ended_.find(path[0]);
    if (step == context_.ended_.end()) return std::nullopt;
    if (path[1] == "outputs") return TextUnder(step->second.outputs, path[2]);
    return path[1] == "outcome" ? step->second.outcome : step->second.conclusion;
  }

  std::optional<std::string> Variable(const std::string& name) {
    if (step_ != nullptr) {
      if (auto text = TextUnder(step_->env(), name)) return text;
      if (const auto expression = TextUnder(step_->env_expressions(), name)) {
        const v1::Step* const step = std::exchange(step_, nullptr);
        const Value value = Compute(*expression);
        step_ = step;
        if (!value.is_null()) return value.text();
      }
    }
    if (auto text = TextUnder(context_.passed_.values, name)) return text;
    return TextUnder(context_.job_.launch.env(), name);
  }

  const StepContext& context_;
  const v1::Step* step_;
  const JobStatus status_;
  pipeline::Diagnostics diagnostics_;
  bool read_secret_ = false;
};

StepContext::StepContext(const Job& job, JobLog& log) : job_(job), log_(log) {
  const auto note_outputs = [this](const std::string& expression) {
    for (const pipeline::Reference& reference : pipeline::ReferencesIn(expression)) {
      if (reference.context == pipeline::Context::kSteps && reference.path[1] == "outputs") {
        read_outputs_.emplace(reference.path[0], reference.path[2]);
      }
    }
  };
  for (const v1::Step& step : job.spec().steps()) {
    if (!step.condition().empty()) note_outputs(step.condition());
    for (const auto& [name, expression] : step.env_expressions()) note_outputs(expression);
  }
}

absl::StatusOr<bool> StepContext::Wants(const v1::Step& step, JobStatus status) const {
  if (step.condition().empty()) return !status.failed && !status.cancelled;
  const absl::StatusOr<Value> value =
      WithinBudget([&] { return Evaluation(*this, &step, status).Evaluate(step.condition()); });
  RETURN_IF_ERROR(Annotate(value.status(), "if"));
  return value->truthy();
}

absl::StatusOr<ScriptVariables> StepContext::VariablesOf(const v1::Step& step) const {
  return WithinBudget([&] { return EvaluateVariables(step); });
}

absl::StatusOr<ScriptVariables> StepContext::EvaluateVariables(const v1::Step& step) const {
  ScriptVariables variables = passed_;
  Bytes evaluated;
  for (const auto& [name, value] : step.env()) variables.values[name] = value;
  for (const auto& [name, expression] : step.env_expressions()) {
    const bool is_for_script = absl::StartsWith(name, pipeline::kScriptValuePrefix);
    const std::string key = is_for_script ? "run" : "env." + name;
    const WorkLabel label({.activity = key});
    const absl::StatusOr<Value> value =
        Evaluation(*this, is_for_script ? &step : nullptr, {}).Evaluate(expression);
    RETURN_IF_ERROR(Annotate(value.status(), key));
    if (!value->is_scalar()) {
      return absl::InvalidArgumentError(
          absl::StrCat(key, ": expected a single value, found ", value->KindName()));
    }
    if (!value->is_null()) variables.values[name] = value->text();
    evaluated += Bytes(std::ssize(value->text()));
    if (evaluated > kMaxStepVariables) RETURN_IF_ERROR(CheckAllVariables(variables.values));
  }
  variables = WithAgentsOwn(std::move(variables));
  RETURN_IF_ERROR(CheckAllVariables(variables.values));
  return variables;
}

// Treats a step's variables as JobVariables does the job's. They cannot pick other devices, and the
// compiler cache's entries go back in front of each list. Setting BAZELRC declines that one.
ScriptVariables StepContext::WithAgentsOwn(ScriptVariables variables) const {
  for (const std::string& name : job_.launch.device_variables()) variables.values.erase(name);
  const std::string mount = TextUnder(job_.launch.env(), compile_folder::kVariable).value_or("");
  for (const ListEntry& entry : CompileVariablesAt(job_, mount).list_entries) {
    const auto list = variables.values.find(entry.name);
    if (list != variables.values.end() && entry.name != "BAZELRC" &&
        !absl::StrContains(list->second, entry.value)) {
      list->second = entry.Before(list->second);
    }
  }
  return variables;
}

absl::Status StepContext::TakeFiles(const std::string& id) {
  absl::Status status = TakeOutputs(id);
  status.Update(ScreenValues());
  status.Update(TakeVariables());
  status.Update(TakePath());
  return status;
}

absl::Status StepContext::TakeOutputs(const std::string& id) {
  ASSIGN_OR_RETURN(const std::string text, ReadJobFile(job_.folder.values(), kOutputVariable));
  ASSIGN_OR_RETURN(const Values outputs, ParseSecretValues(text, kOutputVariable));
  std::map<std::string, JobValue> values = values_;
  for (const auto& [name, value] : outputs) {
    values[name] = {.text = value, .is_read = read_outputs_.contains({id, name})};
  }
  Bytes total;
  for (const auto& [name, value] : values)
    total += Bytes(std::ssize(name) + std::ssize(value.text));
  if (total > kMaxValues) {
    return absl::InvalidArgumentError(absl::StrCat("the steps' values are past their limit of ",
                                                   FormatBytes(kMaxValues),
                                                   "; pass large values as files"));
  }
  values_ = std::move(values);
  if (!id.empty()) ended_[id].outputs = outputs;
  return absl::OkStatus();
}

absl::Status StepContext::ScreenValues() {
  absl::Status status;
  std::erase_if(values_, [&](const auto& entry) {
    const std::string line = absl::StrCat(entry.first, "=", entry.second.text);
    if (log_.Mask(line) == line) return false;
    const std::string output = MayQuoteName(log_, entry.first, entry.second.text)
                                   ? "the output " + entry.first
                                   : "an output";
    if (entry.second.is_read) {
      log_.WriteNote(output + " holds a secret, so only this job's steps can read it");
    } else {
      status.Update(absl::InvalidArgumentError(
          output + " holds a secret, but a job's values are stored and shown as they are"));
    }
    return true;
  });
  return status;
}

absl::Status StepContext::TakeVariables() {
  ASSIGN_OR_RETURN(const std::string text,
                   ReadJobFile(job_.folder.passed_env(), kEnvVariable, kMaxStepVariables));
  ASSIGN_OR_RETURN(Values variables, ParseSecretValues(text, kEnvVariable));
  for (const auto& [name, value] : variables) {
    absl::Status checked = CheckPassedVariable(name, value);
    if (checked.ok()) continue;
    if (MayQuoteName(log_, name, value)) return checked;
    return absl::InvalidArgumentError(
        absl::StrCat("a line of $", kEnvVariable, " has a secret where a variable's name belongs"));
  }
  variables.insert(passed_.values.begin(), passed_.values.end());
  RETURN_IF_ERROR(Annotate(CheckAllVariables(variables), absl::StrCat("$", kEnvVariable)));
  passed_.values = std::move(variables);
  return absl::OkStatus();
}

absl::Status StepContext::TakePath() {
  ASSIGN_OR_RETURN(const std::string text, ReadJobFile(job_.folder.passed_path(), kPathVariable));
  std::string path = passed_.path;
  for (const absl::string_view folder :
       absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipWhitespace())) {
    path = path.empty() ? std::string(folder) : absl::StrCat(folder, ":", path);
  }
  if (absl::StrContains(path, '\0') || std::ssize(path) > kMaxPassedPath.count()) {
    return absl::InvalidArgumentError(
        absl::StrCat("$", kPathVariable, " holds a NUL character, or makes PATH longer than ",
                     FormatBytes(kMaxPassedPath)));
  }
  passed_.path = std::move(path);
  return absl::OkStatus();
}

void StepContext::Conclude(const std::string& id, const v1::StepResult& result) {
  if (id.empty()) return;
  EndedStep& step = ended_[id];
  step.outcome = "skipped";
  if (result.state() == v1::STEP_STATE_SUCCEEDED) step.outcome = "success";
  if (result.state() == v1::STEP_STATE_FAILED) step.outcome = "failure";
  if (result.state() == v1::STEP_STATE_CANCELLED) step.outcome = "cancelled";
  step.conclusion = step.outcome == "failure" && result.allow_failure() ? "success" : step.outcome;
}

Values StepContext::JobValues() const {
  Values values;
  for (const auto& [name, value] : values_) values[name] = value.text;
  return values;
}

}  // namespace buildml::agent
