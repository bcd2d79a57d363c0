#include "client/import/github_triggers.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"

namespace buildml::importer {
namespace {

constexpr char kRefFilters[] = "branches branches-ignore tags tags-ignore paths paths-ignore";
constexpr char kBaseFilters[] = "branches branches-ignore paths paths-ignore";
constexpr char kPullRequestTypes[] = "opened synchronize reopened";
constexpr char kReleaseTypes[] =
    "published unpublished created edited deleted prereleased released";

class TriggerTranslator {
 public:
  explicit TriggerTranslator(Translation& translation) : translation_(translation) {}

  void Add(const Value::Member& event) {
    const std::string& name = event.key;
    if (name == "push") {
      Keep("push", Filters(event, kRefFilters));
    } else if (name == "merge_group") {
      Keep(name, Filters(event, absl::StrCat("types ", kBaseFilters)));
    } else if (name == "repository_dispatch") {
      Keep("external", Filters(event, "types"));
      translation_.Note(event.at, "repository_dispatch is on.external, which is sent to buildml");
    } else if (name == "create" && on_.Find("push") == nullptr) {
      Node filters = Filters(event, "branches tags");
      if (!filters.present()) filters.Set("tags", Node().Add(Node::Scalar("**")));
      Keep("push", std::move(filters));
      translation_.Note(event.at, "create is a push of the tags, or the branches, that it names");
    } else if (name == "release") {
      AddRelease(event);
    } else if (name == "pull_request") {
      AddPullRequest(event);
    } else if (name == "schedule") {
      AddSchedules(event.value);
    } else if (name != "workflow_dispatch" && name != "workflow_call") {
      translation_.LeaveOut(event.at, absl::StrCat("buildml has no trigger like ", Quote(name)));
    }
  }

  const Node& on() const { return on_; }

 private:
  void Keep(absl::string_view name, Node filters) {
    on_.Set(name, filters.present() ? std::move(filters) : Node::Word("{}"));
  }

  Node Filters(const Value::Member& event, absl::string_view known, absl::string_view skip = "") {
    Node filters;
    for (const Value::Member& member : event.value.members()) {
      if (IsAmong(member.key, known)) {
        filters.Set(member.key, Copy(member.value));
      } else if (member.key != skip) {
        translation_.LeaveOut(member.at,
                              absl::StrCat(event.key, " has no filter ", Quote(member.key)));
      }
    }
    return filters;
  }

  void AddRelease(const Value::Member& event) {
    Node filters = Filters(event, "types");
    if (!filters.present()) {
      Node types;
      for (const absl::string_view type : absl::StrSplit(kReleaseTypes, ' ')) {
        types.Add(Node::Scalar(type));
      }
      filters.Set("types", std::move(types));
    }
    Keep("release", std::move(filters));
  }

  void AddPullRequest(const Value::Member& event) {
    const std::vector<Value> types = ItemsOf(Get(event.value, "types"));
    int usual = 0;
    for (const Value& type : types) {
      if (IsAmong(type.text(), kPullRequestTypes)) {
        ++usual;
      } else {
        translation_.LeaveOut(type.at(), absl::StrCat("a pull request starts no run when it is ",
                                                      Quote(type.text())));
      }
    }
    if (!types.empty() && usual == 0) return;
    if (!types.empty() && usual < 3) {
      translation_.Note(event.at, "a pull request runs when it is opened, reopened or pushed to");
    }
    Keep("pull_request", Filters(event, kBaseFilters, "types").Set("merge", Node::Word("true")));
  }

  void AddSchedules(const Value& schedules) {
    Node list;
    for (const Value& schedule : ItemsOf(schedules)) {
      list.Add(Filters({"schedule", schedule.at(), schedule}, "cron"));
    }
    on_.Set("schedule", std::move(list));
  }

  Translation& translation_;
  Node on_;
};

std::vector<Value::Member> EventsOf(const Value& on) {
  if (on.is_map()) return on.members();
  std::vector<Value::Member> events;
  for (const Value& item : ItemsOf(on)) events.push_back({item.text(), item.at(), Value()});
  return events;
}

// Declares the parameter for one input. `has_events` is whether a run can start without inputs.
void AddInput(const Value::Member& input, bool has_events, const Term& has_inputs,
              const Contexts& contexts, Problems& problems) {
  CheckKeys(input.value, "description type default required options", "an input", problems);
  const std::string type = Get(input.value, "type").text();
  const std::vector<Value> options = ItemsOf(Get(input.value, "options"));
  const bool is_bool = type == "boolean";
  const bool is_choice = type == "choice" && !options.empty();
  Term fallback = Checked(contexts.Translate(Get(input.value, "default")), problems);
  // A parameter's default holds no expression, so such a default is applied where it is read.
  const Term computed = fallback.is_literal() ? Term() : std::exchange(fallback, Term());
  const bool is_required = Get(input.value, "required").text() == "true" && !has_events;
  if (is_bool) {
    fallback = Bool(absl::EqualsIgnoreCase(fallback.text, "true"));
  } else if (is_choice && fallback.text.empty()) {
    fallback = Text(options[0].text());
  } else if (!fallback.is(Term::Kind::kNull) || !is_required) {
    fallback = Text(fallback.text.empty() && type == "number" ? "0" : fallback.text);
  }
  Node param;
  if (is_bool || is_choice) param.Set("type", Node::Scalar(type));
  if (is_choice) param.Set("options", Copy(Value::List(options)));
  param.Set("default", Node::Of(fallback));
  if (const std::string about = Get(input.value, "description").text();
      !about.empty() && !absl::StrContains(about, "${{")) {
    param.Set("description", Node::Scalar(about));
  }
  int types = is_bool ? Term::kMayBeBool : Term::kMayBeText;
  const auto other = contexts.workflow->inputs.find(absl::AsciiStrToLower(input.key));
  if (other != contexts.workflow->inputs.end()) types |= TypesOf(other->second);
  contexts.workflow->params.Set(input.key, param.present() ? param : Node::Word("{}"));
  Term value = Reference({"params", input.key}, types,
                         /*trusted=*/is_bool || is_choice);
  value.is_number = type == "number";
  if (!computed.is_literal()) value = Or(std::move(value), computed);
  // On GitHub, a run that an event starts has no inputs, and not even their defaults.
  if (has_events && (is_bool || fallback.is_true() || !computed.is_literal())) {
    value = is_bool ? And(Or(has_inputs, Term()), std::move(value))
                    : Choose(has_inputs, std::move(value), Text(""));
  }
  contexts.workflow->inputs[absl::AsciiStrToLower(input.key)] = std::move(value);
}

}  // namespace

Node TranslateTriggers(const Value& on, Workflow& workflow, Translation& translation,
                       Problems& problems) {
  const std::vector<Value::Member> events = EventsOf(on);
  TriggerTranslator triggers(translation);
  // `create` yields to `push`, wherever that is written.
  for (const bool is_create : {false, true}) {
    for (const Value::Member& event : events) {
      if ((event.key == "create") == is_create) triggers.Add(event);
    }
  }
  const bool has_events = triggers.on().present();
  workflow.can_start = has_events || std::ranges::any_of(events, [](const Value::Member& event) {
                         return IsAmong(event.key, "workflow_dispatch workflow_call");
                       });
  Term has_inputs =
      Compare("==", Reference({"event", "name"}, Term::kMayBeText, true), Text("manual"));
  if (has_events && Get(Get(on, "workflow_call"), "inputs").is_map()) {
    workflow.params.Set(
        kCalledParam,
        Node().Set("type", Node::Scalar("boolean")).Set("default", Node::Word("false")));
    has_inputs = Or(Reference({"params", kCalledParam}, Term::kMayBeBool, true), has_inputs);
  }
  const Contexts contexts{.translation = &translation, .workflow = &workflow};
  // An input that both declare takes the type that callers see, which may allow more values.
  for (const char* name : {"workflow_dispatch", "workflow_call"}) {
    const Value event = Get(on, name);
    CheckKeys(event, "inputs outputs secrets", name, problems);
    const Value inputs = Get(event, "inputs");
    for (const Value::Member& input : MembersOf(inputs, "inputs", problems)) {
      AddInput(input, has_events, has_inputs, contexts, problems);
    }
  }
  return triggers.on();
}

}  // namespace buildml::importer
