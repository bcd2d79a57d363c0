#include "client/import/step.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "client/import/script.h"
#include "common/base/text.h"

namespace buildml::importer {

void Variables::Set(const std::string& name, Term value) {
  for (auto& entry : entries_) {
    if (entry.first != name) continue;
    entry.second = std::move(value);
    return;
  }
  entries_.emplace_back(name, std::move(value));
}

const Term* Variables::Find(absl::string_view name) const {
  for (const auto& entry : entries_) {
    if (entry.first == name) return &entry.second;
  }
  return nullptr;
}

Term Variables::Get(absl::string_view name) const {
  const Term* value = Find(name);
  return value == nullptr ? Term() : *value;
}

Step HelperStep(absl::string_view name, absl::string_view arguments) {
  return {.name = Text(name), .run = Text(absl::StrCat(kHelper, " ", arguments))};
}

Step StartStep(const Translation& translation, absl::string_view arguments) {
  return {.name = Text("Set up the job"),
          .run = Text(absl::StrCat("sh ", ShellWord(translation.HelperPath()), " ", arguments))};
}

Step TodoStep(const Problems& problems, Translation& translation) {
  constexpr size_t kLongestName = 60;
  std::string script;
  std::set<std::string> said;
  for (const Term& problem : problems) {
    translation.Report(Finding::Kind::kTodo, problem.at, problem.text);
    const std::string line =
        Printable(absl::StrCat(problem.at.file == nullptr ? "" : *problem.at.file, ":",
                               problem.at.line, ": ", problem.text));
    if (said.insert(line).second) absl::StrAppend(&script, "echo ", ShellWord(line), " >&2\n");
  }
  return {.name = Text(absl::StrCat(kTodoMark, " ", Shorten(problems[0].text, kLongestName))),
          .run = Text(script + "exit 1\n")};
}

Term OutcomeOf(const std::string& id) {
  return Reference({"steps", id, "outcome"}, Term::kMayBeText);
}

Node EnvNode(const Variables& env) {
  Node node;
  for (const auto& [name, value] : env) node.Set(name, Node::Of(AsText(value)));
  return node;
}

Node StepsNode(const std::vector<Step>& steps, Translation& translation) {
  Node list;
  for (const Step& step : steps) {
    for (const auto& [name, value] : step.env) {
      Visit(value, [&translation](const Term& part) {
        if (part.Reads("secrets")) translation.secrets.insert(part.path[1]);
      });
    }
    Node node{.comment = step.comment};
    node.Set("name", Node::Of(step.name))
        .Set("id", step.id.empty() ? Node() : Node::Scalar(step.id))
        .Set("if", Node::Condition(step.condition))
        .Set("working_directory", Node::Of(step.working_directory))
        .Set("timeout", Node::Of(step.timeout))
        .Set("allow_failure", step.allow_failure.is_false() ? Node() : Node::Of(step.allow_failure))
        .Set("env", EnvNode(step.env))
        .Set("run", Node::Of(step.run));
    list.Add(std::move(node));
  }
  return list;
}

Step KeepArtifactsStep() {
  Step step = HelperStep("Keep the artifacts", "keep-artifacts");
  step.condition = Call("always", {});
  return step;
}

Node ArtifactOutputs() {
  return Node().Add(
      Node().Set("path", Node::Scalar(kArtifactsFolder)).Set("optional", Node::Word("true")));
}

}  // namespace buildml::importer
