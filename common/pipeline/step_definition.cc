#include "common/pipeline/step_definition.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/pipeline/expression.h"
#include "common/pipeline/keys.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kMostSteps = 200;

std::string ReadStepId(const Field& field, const std::vector<std::string>& earlier) {
  const std::optional<std::string> id = field.Text();
  if (!id || !Field::Entry{*id, field.value().at(), field}.CheckName()) return "";
  if (std::ranges::count(earlier, *id) > 0) {
    field.Fail(absl::StrCat(Quote(*id), " is an earlier step's id too"));
  }
  return *id;
}

void CheckStepIds(const Value& value, const std::vector<std::string>& earlier,
                  Diagnostics& diagnostics) {
  ForEachExpression(value, [&](const Expression& expression, const Location& at) {
    if (!Reads(expression, Context::kSteps)) return;
    const std::string& id = expression.reference.path[0];
    if (std::ranges::count(earlier, id) > 0) return;
    diagnostics.Add(at, absl::StrCat("no earlier step has the id ", Quote(id),
                                     diagnostics.Suggest(id, earlier)));
  });
}

StepDefinition DefineStep(const Field& item, const std::vector<std::string>& earlier) {
  Diagnostics& diagnostics = item.diagnostics();
  const Record record = item.As(kStepKeys);
  std::vector<Value::Member> settings = item.value().members();
  // A step with an unknown key is not also told that it lacks a script.
  const bool has_strange_key = std::ranges::any_of(
      settings, [](const Value::Member& member) { return !kStepKeys.Has(member.key); });
  const Field script = has_strange_key ? record["run"] : record.Required("run");
  std::erase_if(settings, [](const Value::Member& member) {
    return !KeyTable{"", "name timeout working_directory allow_failure"}.Has(member.key);
  });
  StepDefinition step = {.id = ReadStepId(record["id"], earlier),
                         .condition = ParseCondition(record["if"].value(), diagnostics),
                         .script = script.present() ? script.value() : Value::Unknown(),
                         .env = record["env"].value(),
                         .settings = Value::Map(std::move(settings)).At(item.value().at())};
  for (const Value& value : {step.condition, step.script, step.env}) {
    CheckStepIds(value, earlier, diagnostics);
  }
  return step;
}

}  // namespace

std::vector<StepDefinition> DefineSteps(const Field& field) {
  if (!field.value().is_list()) {
    field.Expected("a list of steps, such as [{run: make}]");
    return {};
  }
  const std::vector<Field> items = field.Items();
  if (items.empty()) field.Fail("there are none");
  if (items.size() > kMostSteps) {
    field.Fail(absl::StrCat("a job may have at most ", kMostSteps));
    return {};
  }
  std::vector<StepDefinition> steps;
  std::vector<std::string> ids;
  for (const Field& item : items) {
    if (!item.value().is_map()) {
      item.Expected("a step, such as {run: make}");
      continue;
    }
    steps.push_back(DefineStep(item, ids));
    if (!steps.back().id.empty()) ids.push_back(steps.back().id);
  }
  return steps;
}

}  // namespace buildml::pipeline
