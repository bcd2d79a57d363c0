#include "common/pipeline/step_reader.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/pipeline/expression.h"
#include "common/pipeline/field.h"
#include "common/pipeline/fill_in.h"
#include "common/pipeline/job_reader.h"
#include "common/pipeline/shell_quoting.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kLongestStepName = 100;
constexpr size_t kLongestDefaultStepName = 40;

// Whether some course of the earlier steps might make the condition true.
bool CanHold(const Expression& condition) {
  if (condition.operation == Operation::kLiteral) return condition.literal.truthy();
  if (condition.operation == Operation::kOr)
    return std::ranges::any_of(condition.operands, CanHold);
  return condition.operation != Operation::kAnd || std::ranges::all_of(condition.operands, CanHold);
}

// The value of Step::condition.
std::string ReadStepCondition(const Value& written, const Scope& scope, Diagnostics& diagnostics) {
  if (!DependsOnSteps(written))
    return Evaluate(written, scope, diagnostics).truthy() ? "" : "false";
  const Value filled = FillIn(WithImplicitSuccess(written), scope, diagnostics);
  // No agent is sent an unknown condition. If one were, it would refuse this and not run the step.
  if (filled.is_unknown()) return "?";
  if (filled.text() == "success()") return "";
  const Value parsed = ParseFilledIn(filled.text(), diagnostics, written.at());
  const bool can_hold = !parsed.is_template() || CanHold(parsed.unevaluated().pieces[0].expression);
  return can_hold ? filled.text() : "false";
}

// The first command of a script as it is written.
std::string FirstCommand(const Value& script) {
  std::string text = script.text();
  if (script.is_template()) {
    for (const Template::Piece& piece : script.unevaluated().pieces) {
      absl::StrAppend(&text, piece.text_before, "${{ ", piece.source, " }}");
    }
    text += script.unevaluated().text_after;
  }
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const absl::string_view command = absl::StripAsciiWhitespace(line);
    if (command[0] != '#') return Shorten(command, kLongestDefaultStepName);
  }
  return "step";
}

std::string StepName(const Field& name, const StepDefinition& written) {
  const std::string text(absl::StripAsciiWhitespace(name.Text().value_or("")));
  if (!text.empty()) return Shorten(text, kLongestStepName);
  return written.id.empty() ? FirstCommand(written.script) : written.id;
}

absl::StatusOr<std::string> ParseWorkingDirectory(const std::string& path) {
  if (absl::StartsWith(path, "~") || absl::StartsWith(path, "$")) {
    return Refuse(path, "is read by no shell; write the path out, or use cd in the script");
  }
  if (Printable(path) != path) return Refuse(path, "holds a control character");
  return path;
}

// A template that gives the value of one piece as text, so that null is empty.
Value AsTextTemplate(Template::Piece piece) {
  piece.text_before.clear();
  Expression format = {.operation = Operation::kFormat};
  format.operands = {Expression{.literal = Value::Text("{0}")}, std::move(piece.expression)};
  piece.expression = std::move(format);
  const Location at = piece.at;
  const size_t size = piece.source.size();
  return Value::Unevaluated(std::make_shared<Template>(Template{.pieces = {std::move(piece)}}),
                            size)
      .At(at);
}

// Replaces each expression of a script that the agent must finish with the expansion of a new
// variable, so that the shell never parses its value.
Value WithValuesInVariables(const Value& script, const Scope& scope, Diagnostics& diagnostics,
                            Step& step) {
  if (!script.is_template() || !DependsOnSteps(script)) return script;
  auto rewritten = std::make_shared<Template>(script.unevaluated());
  std::string before;
  int count = 0;
  for (Template::Piece& piece : rewritten->pieces) {
    before += piece.text_before;
    const Value alone = AsTextTemplate(piece);
    if (DependsOnSteps(alone) && diagnostics.Spend(before.size(), piece.at)) {
      const std::string name = absl::StrCat(kScriptValuePrefix, ++count);
      const std::optional<std::string> expansion = ExpansionAfter(before, name);
      if (!expansion) {
        diagnostics.Add(piece.at,
                        absl::StrCat(Quote(piece.source),
                                     " reaches the script in a variable, and the shell expands "
                                     "none in a quoted here-document, in $'...', or after \\ or $; "
                                     "pass it through env and read it from there"));
      }
      step.env_expressions[name] = FillIn(alone, scope, diagnostics).text();
      piece.expression = {.literal = Value::Text(expansion.value_or(name))};
    }
    before += "value";
  }
  return Value::Unevaluated(std::move(rewritten), script.size()).At(script.at());
}

void ReadStepEnv(const Value& env, const Scope& scope, Diagnostics& diagnostics, Step& step,
                 JobSteps& job) {
  if (env.is_template() && DependsOnSteps(env)) {
    diagnostics.Add(env.at(),
                    "steps.env: the names are settled before the job starts; write a map");
    return;
  }
  const Field field(env.is_template() ? Evaluate(env, scope, diagnostics) : env, "steps.env",
                    diagnostics);
  for (const Field::Entry& entry : field.Entries()) {
    job.written_variables.insert(entry.key);
    const Value& value = entry.field.value();
    if (const absl::Status named = ParseVariableName(entry.key).status(); !named.ok()) {
      diagnostics.Add(entry.at, absl::StrCat("steps.env: ", named.message()));
    } else if (value.is_template() && DependsOnSteps(value)) {
      step.env_expressions[entry.key] = FillIn(value, scope, diagnostics).text();
    } else if (auto text = field.Child(entry.key, Evaluate(value, scope, diagnostics)).Text()) {
      step.env[entry.key] = *std::move(text);
    }
  }
  ForEachExpression(env, [&job](const Expression& expression, const Location& at) {
    if (Reads(expression, Context::kSecrets)) {
      job.written_secrets.try_emplace(expression.reference.path[0], at);
    }
  });
}

// Reads the keys that matter only if the step runs.
void ReadStepWork(const StepDefinition& written, const Scope& scope, Diagnostics& diagnostics,
                  Step& step, JobSteps& job) {
  const Value script = WithValuesInVariables(written.script, scope, diagnostics, step);
  step.script =
      ReadScript(Field(EvaluateScript(script, scope, diagnostics), "steps.run", diagnostics),
                 /*required=*/true);
  ReadStepEnv(written.env, scope, diagnostics, step, job);
  const Record record(Field(Evaluate(written.settings, scope, diagnostics), "steps", diagnostics),
                      kStepKeys);
  step.timeout = record["timeout"].Parse(ParseTimeout);
  step.working_directory = record["working_directory"].Parse(ParseWorkingDirectory).value_or("");
  step.allow_failure = record["allow_failure"].Bool().value_or(false);
}

// The agent lets an output hold a secret only if some step reads it. That must not depend on what
// the server has left out of the step, so each such read stays as a variable that is never set.
void KeepReadsOfOutputs(const StepDefinition& written, const Scope& scope, Diagnostics& diagnostics,
                        Step& step) {
  std::set<std::vector<std::string>> kept;
  const auto note = [&kept](const std::string& filled_in) {
    for (const Reference& reference : ReferencesIn(filled_in)) {
      if (reference.context == Context::kSteps) kept.insert(reference.path);
    }
  };
  if (!step.condition.empty()) note(step.condition);
  for (const auto& [name, expression] : step.env_expressions) note(expression);
  int count = 0;
  for (const Value& value : {written.condition, written.script, written.env}) {
    ForEachExpression(value, [&](const Expression& expression, const Location& at) {
      if (!Reads(expression, Context::kSteps)) return;
      const std::vector<std::string>& path = expression.reference.path;
      if (path.size() < 2 || path[1] != "outputs" || !kept.insert(path).second) return;
      Template::Piece piece;
      piece.expression = expression;
      piece.at = at;
      const Value read = FillIn(AsTextTemplate(std::move(piece)), scope, diagnostics);
      if (read.is_unknown()) return;
      step.env_expressions[absl::StrCat(kScriptValuePrefix, "UNUSED_", ++count)] =
          "null && " + read.text();
    });
  }
}

}  // namespace

JobSteps ReadSteps(const std::vector<StepDefinition>& steps, const Scope& scope, const Scope& blind,
                   Diagnostics& diagnostics) {
  JobSteps job;
  for (const StepDefinition& written : steps) {
    const Value* const name = written.settings.Find("name");
    const Field name_field(name == nullptr ? Value() : Evaluate(*name, scope, diagnostics),
                           "steps.name", diagnostics);
    Step step = {.name = StepName(name_field, written),
                 .id = written.id,
                 .condition = ReadStepCondition(written.condition, scope, diagnostics)};
    if (step.condition == "false") {
      Step unused;
      ReadStepWork(written, blind, diagnostics, unused, job);
    } else {
      ReadStepWork(written, scope, diagnostics, step, job);
    }
    KeepReadsOfOutputs(written, scope, diagnostics, step);
    for (const auto& [variable, expression] : step.env_expressions) {
      for (const Reference& reference : ReferencesIn(expression)) {
        if (reference.context == Context::kSecrets) job.secrets.insert(reference.path[0]);
      }
    }
    job.steps.push_back(std::move(step));
  }
  return job;
}

}  // namespace buildml::pipeline
