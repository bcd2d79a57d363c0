#include "client/import/buildkite.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/import/buildkite_command.h"
#include "client/import/buildkite_values.h"
#include "client/import/runner.h"
#include "common/base/text.h"

namespace buildml::importer {
namespace {

constexpr char kCommonKeys[] =
    "type label name key id identifier depends_on allow_dependency_failure if branches skip ";

// The first of `keys` that has text in `step`.
std::string FirstText(const Value& step, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (const Value value = Get(step, key); !value.text().empty()) return value.text();
  }
  return "";
}

// "wait", "block", "input", "trigger", "group" or "command".
std::string KindOf(const Value& step) {
  const std::string type = step.is_text() ? step.text() : Get(step, "type").text();
  if (type == "waiter" || step.Find("waiter") != nullptr) return "wait";
  if (type == "manual") return "block";
  for (const char* kind : {"wait", "block", "input", "trigger", "group"}) {
    if (type == kind || step.Find(kind) != nullptr) return kind;
  }
  return "command";
}

class BuildkiteTranslator {
 public:
  BuildkiteTranslator(const Value& root, Translation& translation)
      : root_(root), translation_(translation), values_(translation) {}

  absl::Status Translate() {
    for (const Value::Member& member : root_.members()) {
      if (IsAmong(member.key, "steps env agents priority image") || member.key == "notify")
        continue;
      // Buildkite ignores other keys, which is where anchors are kept.
      translation_.LeaveOut(
          member.at,
          absl::StrCat(Quote(member.key), " has no translation, though the anchors in it work"));
    }
    ReportUnusedKeys(root_);
    translation_.Note(root_.at(),
                      "Buildkite keeps its triggers outside the file; add them under on");
    values_.ReadPipelineEnv(Get(root_, "env"), shared_problems_);
    AddSteps(root_.is_list() ? root_ : Get(root_, "steps"), {});
    for (Job& job : jobs_) ResolveKeys(job);
    Draft draft{.at = root_.at()};
    Node jobs;
    for (size_t index = 0; index < jobs_.size(); ++index) {
      if (!jobs_[index].command.body.present()) continue;
      jobs.Set(jobs_[index].name, JobNode(index));
      draft.sources[jobs_[index].name] = jobs_[index].at;
    }
    if (!jobs.present()) {
      return absl::InvalidArgumentError(
          absl::StrCat(translation_.request().file, " has no step for Linux"));
    }
    draft.root.Set("version", Node::Word("1"))
        .Set("params", values_.params())
        .Set("env", values_.Env())
        .Set("jobs", std::move(jobs));
    translation_.drafts[translation_.request().output] = std::move(draft);
    return absl::OkStatus();
  }

 private:
  // What a step waits for.
  struct Order {
    std::set<size_t> jobs;
    std::vector<Value> keys;  // Each may name a later step, so they are resolved at the end.
    bool despite_failure = false;
    Term condition = Bool(true);
  };
  struct Job {
    std::string name;
    std::string label;
    Location at;
    Order order;
    CommandJob command;
    bool is_gate = false;
  };

  void ReportUnusedKeys(const Value& owner) {
    if (const Value* paths = owner.Find("if_changed")) {
      translation_.LeaveOut(
          paths->at(),
          "the step runs whatever has changed; with sources and cache, it is reused instead");
    }
    if (const Value* notify = owner.Find("notify")) {
      translation_.LeaveOut(notify->at(), "notifications are in the server's settings");
    }
  }

  // `implied` with what `step` says itself. Its own `depends_on` takes the place of the waits and
  // blocks before it, and not of its group's.
  Order OrderOf(const Value& step, const Order& implied, const Order& of_group,
                Problems& problems) {
    Order order = step.Find("depends_on") == nullptr ? implied : of_group;
    const std::vector<Value> keys = ItemsOf(Get(step, "depends_on"));
    const auto allows_failure = [](const Value& key) {
      return Get(key, "allow_failure").text() == "true";
    };
    const auto allowed = static_cast<size_t>(std::ranges::count_if(keys, allows_failure));
    if (allowed > 0 && allowed < keys.size()) {
      problems.push_back(Problem(keys[0].at(),
                                 "allow_failure on only some dependencies has no translation; test "
                                 "needs.JOB.result in an if"));
    }
    for (const Value& key : keys) order.keys.push_back(key.is_map() ? Get(key, "step") : key);
    order.despite_failure = order.despite_failure || (allowed > 0 && allowed == keys.size()) ||
                            Get(step, "allow_dependency_failure").text() == "true";
    Problems of_condition;
    const Term condition = Checked(values_.ConditionOf(step), of_condition);
    if (of_condition.empty()) order.condition = And(order.condition, condition);
    problems.insert(problems.end(), of_condition.begin(), of_condition.end());
    return order;
  }

  // The jobs from `first` on, but for those that another of them waits for.
  std::set<size_t> LastJobs(size_t first) const {
    std::set<size_t> last;
    for (size_t index = first; index < jobs_.size(); ++index) {
      last.insert(index);
      if (jobs_[index].order.despite_failure) continue;
      for (const size_t earlier : jobs_[index].order.jobs) last.erase(earlier);
    }
    return last;
  }

  void AddSteps(const Value& steps, const Order& of_group) {
    const size_t first = jobs_.size();
    Order implied = of_group;
    for (const Value& step : ItemsOf(steps)) {
      const std::string kind = KindOf(step);
      const size_t start = jobs_.size();
      Problems problems;
      Order after_all = implied;
      if (kind == "wait" || kind == "block") after_all.jobs.merge(LastJobs(first));
      if (kind == "wait") after_all.despite_failure = false;
      Order order = OrderOf(step, kind == "wait" || kind == "block" ? after_all : implied,
                            kind == "wait" ? after_all : of_group, problems);
      ReportUnusedKeys(step);
      if (kind == "wait") {
        AddWait(step, order, problems);
        order.condition = of_group.condition;
        implied = order;
      } else if (kind == "group") {
        CheckKeys(step, absl::StrCat(kCommonKeys, "group steps notify if_changed"), "a group",
                  problems);
        if (!problems.empty()) order.jobs.insert(AddTodo(step, order, problems));
        AddSteps(Get(step, "steps"), order);
      } else {
        AddJob(step, kind, order, std::move(problems));
      }
      if (kind == "block") {
        if (step.Find("depends_on") == nullptr) implied = {.condition = of_group.condition};
        implied.jobs.insert(start);
      }
      std::set<size_t>& keyed = keyed_[FirstText(step, {"key", "id", "identifier"})];
      for (size_t index = start; index < jobs_.size(); ++index) keyed.insert(index);
      if (kind == "wait") keyed.insert(order.jobs.begin(), order.jobs.end());
    }
  }

  void AddWait(const Value& step, Order& order, Problems& problems) {
    if (step.is_map()) {
      CheckKeys(step, absl::StrCat(kCommonKeys, "wait waiter continue_on_failure"), "a wait",
                problems);
    }
    if (step.Find("if") != nullptr || step.Find("branches") != nullptr) {
      translation_.Note(step.at(), "the wait applies whatever its condition is");
    }
    if (!problems.empty()) order.jobs.insert(AddTodo(step, order, problems));
    // The setting is seen both beside `wait` and under it.
    for (const Value& owner : {step, Get(step, "wait")}) {
      if (Get(owner, "continue_on_failure").text() == "true") order.despite_failure = true;
    }
  }

  Job& NewJob(const Value& step, const Order& order) {
    static const LazyRE2 kDecoration = {R"(:[a-z0-9_+-]+:|\{\{[^}]*\}\}|%[nN])"};
    const std::string label =
        FirstText(step, {"label", "name", "block", "input", "group", "trigger", "command"});
    std::string name = FirstText(step, {"key", "id", "identifier"});
    if (name.empty()) {
      name = absl::AsciiStrToLower(label.empty() ? KindOf(step) : label);
      RE2::GlobalReplace(&name, *kDecoration, "");
      RE2::GlobalReplace(&name, "[^a-z0-9_]+", "-");
    }
    return jobs_.emplace_back(
        Job{ClaimName(name, names_), label.substr(0, label.find('\n')), step.at(), order, {}});
  }

  size_t AddTodo(const Value& step, const Order& order, const Problems& problems) {
    Node& body = NewJob(step, order).command.body;
    Step todo = TodoStep(problems, translation_);
    jobs_.back().is_gate = true;
    if (KindOf(step) != "group") todo.comment = translation_.ItemAt(step.at());
    Host().AddTo(body, PlainImage(translation_.request()), translation_);
    body.Set("steps", StepsNode({todo}, translation_));
    return jobs_.size() - 1;
  }

  void AddJob(const Value& step, const std::string& kind, const Order& order, Problems problems) {
    if (kind == "command" && step.is_map()) {
      problems.insert(problems.end(), shared_problems_.begin(), shared_problems_.end());
      NewJob(step, order).command =
          TranslateCommand(step, root_, std::move(problems), values_, translation_);
      return;
    }
    if (kind == "trigger") {
      problems.push_back(Problem(
          step.at(),
          "a trigger step has no translation; import that pipeline, and call it with uses"));
    } else if (step.is_map() || kind == "command") {
      CheckKeys(step, absl::StrCat(kCommonKeys, "block input prompt fields blocked_state"),
                "a step", problems);
    }
    for (const Value& field : ItemsOf(Get(step, "fields"))) values_.AddField(field, problems);
    if (problems.empty()) {
      NewJob(step, order).command.body.Set("approval", Node::Word("true"));
    } else {
      AddTodo(step, order, problems);
    }
    jobs_.back().is_gate = kind != "trigger";
  }

  void ResolveKeys(Job& job) {
    Problems problems;
    for (const Value& key : job.order.keys) {
      const auto found = keyed_.find(key.text());
      if (found != keyed_.end() && !key.text().empty()) {
        job.order.jobs.insert(found->second.begin(), found->second.end());
      } else if (!key.is_null()) {
        problems.push_back(Problem(
            key.at(), absl::StrCat("no step of this file has the key ", Quote(key.text()))));
      }
    }
    Node& body = job.command.body;
    if (problems.empty() || !body.present()) return;
    std::erase_if(body.children, [](const Node& key) { return key.key == "allow_failure"; });
    Node steps = StepsNode({TodoStep(problems, translation_)}, translation_);
    if (const Node* own = body.Find("steps")) {
      for (const Node& step : own->children) steps.Add(step);
    } else {
      Host().AddTo(body, PlainImage(translation_.request()), translation_);
    }
    body.Set("steps", std::move(steps));
  }

  // The jobs that a job needs: those that it waits for, those before any that is left out and, if
  // it downloads, every earlier one that uploads.
  std::set<size_t> NeedsOf(size_t index) const {
    std::set<size_t> needs;
    std::set<std::pair<size_t, bool>> seen;
    std::vector<std::pair<size_t, bool>> open;  // A job, and whether it is waited for directly.
    for (const size_t earlier : jobs_[index].order.jobs) open.emplace_back(earlier, true);
    while (!open.empty()) {
      const auto [earlier, is_direct] = open.back();
      open.pop_back();
      if (!seen.emplace(earlier, is_direct).second) continue;
      const CommandJob& command = jobs_[earlier].command;
      const bool downloads = jobs_[index].command.downloads;
      if (command.body.present() && (is_direct || command.uploads)) needs.insert(earlier);
      const bool passes_on = is_direct && !command.body.present();
      if (!passes_on && !downloads) continue;
      for (const size_t before : jobs_[earlier].order.jobs) open.emplace_back(before, passes_on);
    }
    return needs;
  }

  // The blocks before a job, and the marks that stand for a block, a wait or a group.
  std::set<size_t> GatesBefore(size_t index) const {
    std::set<size_t> before;
    for (std::vector<size_t> open = {index}; !open.empty();) {
      const size_t later = open.back();
      open.pop_back();
      for (const size_t earlier : jobs_[later].order.jobs) {
        if (before.insert(earlier).second) open.push_back(earlier);
      }
    }
    std::erase_if(before, [this](size_t earlier) { return !jobs_[earlier].is_gate; });
    return before;
  }

  Node JobNode(size_t index) {
    Job& job = jobs_[index];
    std::set<size_t> needed = NeedsOf(index);
    Term despite = Bool(true);
    if (job.order.despite_failure) {
      // A step may run after a failure, but not past a block that nobody has opened.
      despite = Not(Call("cancelled", {}));
      for (const size_t gate : GatesBefore(index)) {
        needed.insert(gate);
        const Term result = Reference({"needs", jobs_[gate].name, "result"}, Term::kMayBeText);
        despite = And(despite, AsCondition(Or(Compare("==", result, Text("success")),
                                              Not(jobs_[gate].order.condition))));
      }
    }
    Node needs;
    for (const size_t earlier : needed) {
      Job& other = jobs_[earlier];
      Node need;
      need.Set("job", Node::Scalar(other.name));
      if (other.command.uploads && !job.command.downloads) need.Set("files", Node::Word("[]"));
      if (other.command.body.Find("matrix") && job.command.body.Find("matrix")) {
        need.Set("pair", Node::Word("false"));
      }
      // Buildkite ignores a dependency on a step whose condition is false.
      if (!other.order.condition.is_true()) need.Set("optional", Node::Word("true"));
      needs.Add(need.children.size() == 1 ? Node::Scalar(other.name) : need);
    }
    Node node{.comment = job.label == job.name ? "" : job.label};
    node.Set("needs", std::move(needs))
        .Set("if", Node::Condition(And(despite, job.order.condition)));
    for (const Node& child : job.command.body.children) node.Set(child.key, child);
    return node;
  }

  const Value& root_;
  Translation& translation_;
  BuildkiteValues values_;
  Problems shared_problems_;
  std::vector<Job> jobs_;
  std::map<std::string, std::set<size_t>> keyed_;  // The jobs of each step, by its key.
  std::set<std::string> names_;
};

}  // namespace

absl::Status TranslateBuildkite(const Value& root, Translation& translation) {
  return BuildkiteTranslator(root, translation).Translate();
}

}  // namespace buildml::importer
