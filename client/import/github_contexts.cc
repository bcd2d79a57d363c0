#include "client/import/github_contexts.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/import/github_equality.h"
#include "client/import/term_parser.h"
#include "common/base/text.h"

namespace buildml::importer {
namespace {

constexpr int kTextOrNull = Term::kMayBeText | Term::kMayBeNull;

// A property of GitHub's contexts that is one of buildml's.
struct SameProperty {
  const char* theirs;
  const char* ours;
  int types;
  bool trusted;
};

constexpr auto kSameProperties = std::to_array<SameProperty>({
    {"github.sha github.workflow_sha github.event.after github.event.head_commit.id", "git.commit",
     Term::kMayBeText, true},
    {"github.event.head_commit.timestamp", "git.commit_time", Term::kMayBeText, true},
    {"github.ref github.event.ref", "git.ref", kTextOrNull, false},
    {"github.event.release.tag_name", "git.tag", kTextOrNull, false},
    {"github.run_id", "run.id", Term::kMayBeText, true},
    {"github.run_number", "run.number", Term::kMayBeText, true},
    {"github.run_attempt", "run.attempt", Term::kMayBeText, true},
    {"github.actor github.triggering_actor github.event.sender.login", "event.actor", kTextOrNull,
     false},
    {"github.head_ref github.event.pull_request.head.ref", "event.head_ref", kTextOrNull, false},
    {"github.base_ref github.event.pull_request.base.ref", "event.base_ref", kTextOrNull, false},
    {"github.event.number github.event.pull_request.number github.event.pull_request",
     "event.number", kTextOrNull, true},
    {"github.event.pull_request.head.sha github.event.merge_group.head_sha", "event.head_sha",
     kTextOrNull, false},
    {"github.event.pull_request.base.sha github.event.merge_group.base_sha", "event.base_sha",
     kTextOrNull, false},
    {"github.event.pull_request.head.repo.fork", "event.fork", Term::kMayBeBool, true},
    {"github.event.pull_request.labels.*.name", "event.labels", Term::kAnything, false},
    {"github.event.pull_request.title github.event.release.name", "event.title", kTextOrNull,
     false},
    {"github.event.action", "event.action", kTextOrNull, false},
    {"github.event.before", "event.before", kTextOrNull, false},
    {"github.event.schedule", "event.cron", kTextOrNull, false},
    {"github.event.release.html_url", "event.url", kTextOrNull, false},
    {"github.event.release.id", "event.release_id", kTextOrNull, false},
    {"github.event.release.upload_url", "event.upload_url", kTextOrNull, false},
    {"github.event.release.prerelease", "event.prerelease", Term::kMayBeBool | Term::kMayBeNull,
     true},
});

constexpr auto kFixedProperties = std::to_array<std::pair<const char*, const char*>>({
    {"runner.os", "Linux"},
    {"runner.environment", "self-hosted"},
    {"runner.debug", ""},
    {"github.server_url", "https://github.com"},
    {"github.api_url", "https://api.github.com"},
    {"github.graphql_url", "https://api.github.com/graphql"},
});

// The properties that the helper puts in variables.
constexpr char kVariableProperties[] =
    "github.workspace github.env github.path github.output github.step_summary runner.temp "
    "runner.tool_cache runner.workspace runner.name";

// The parts of `github.event` that only events without a counterpart have.
constexpr char kOtherEventsParts[] = "issue comment review label workflow_run discussion";

struct FunctionRule {
  const char* name;
  size_t fewest;
  size_t most;
};

constexpr size_t kAnyNumber = 300;
constexpr auto kFunctionRules = std::to_array<FunctionRule>({
    {"always", 0, 0},
    {"success", 0, 0},
    {"failure", 0, 0},
    {"cancelled", 0, 0},
    {"contains", 2, 2},
    {"startsWith", 2, 2},
    {"endsWith", 2, 2},
    {"format", 1, kAnyNumber},
    {"join", 1, 2},
    {"toJSON", 1, 1},
    {"fromJSON", 1, 1},
    {"case", 3, kAnyNumber},
    {"hashFiles", 1, kAnyNumber},
});

Term EventName() { return Reference({"event", "name"}, Term::kMayBeText, /*trusted=*/true); }
Term GitName(const char* property) { return Reference({"git", property}, kTextOrNull); }

// The properties of `whole` that `path` names, from its part `first` on.
Term Follow(Term whole, const std::vector<std::string>& path, size_t first) {
  for (size_t i = first; i < path.size(); ++i) whole = Index(std::move(whole), Text(path[i]));
  return whole;
}

// Translates the expressions of one scalar.
class ExpressionTranslator {
 public:
  ExpressionTranslator(const Contexts& contexts, const Value& scalar)
      : contexts_(contexts), translation_(*contexts.translation), scalar_(scalar) {}

  Term Translate(const Term& source) {
    if (source.is(Term::Kind::kReference)) return Measured(LookUp(source.path));
    if (const std::optional<Term> simple = CompareWithLiteral(source)) return *simple;
    if (source.is(Term::Kind::kIndex) && source.operands[0].is(Term::Kind::kReference)) {
      // The key may come to a literal, as an input of a composite action does.
      if (const Term key = Translate(source.operands[1]); key.is(Term::Kind::kText)) {
        std::vector<std::string> path = source.operands[0].path;
        path.push_back(key.text);
        return Measured(LookUp(path));
      }
    }
    std::vector<Term> operands;
    for (const Term& operand : source.operands) {
      operands.push_back(Translate(operand));
      // The right side is not translated where it cannot count, since that may add a step.
      const bool decides = source.is(Term::Kind::kOperator) && operands.size() == 1 &&
                           (source.text == "&&" ? operands[0].is_false()
                                                : source.text == "||" && operands[0].is_true());
      if (decides) return operands[0];
    }
    if (const std::optional<Term> known = TestOfPlatform(source, operands)) return *known;
    if (const std::optional<Term> equal = TestOfEquality(source, operands)) return Measured(*equal);
    NoteCapitals(source, operands);
    if (source.is(Term::Kind::kCall)) return Measured(CallOf(source.text, std::move(operands)));
    return Rebuild(source, std::move(operands));
  }

 private:
  // Inputs of nested composite actions and calls of format() can each multiply a term's size.
  Term Measured(Term term) {
    constexpr size_t kLargest = 100'000;
    size_t size = 0;
    Visit(term, [&size](const Term& part) { size += sizeof(Term) + part.text.size(); });
    if (size > kLargest) return Problem(scalar_.at(), "the expression grows too large");
    return term;
  }

  Term Refuse(const std::string& name, absl::string_view why = "has no translation") {
    return Problem(translation_.Find(scalar_, name), absl::StrCat(name, " ", why));
  }

  Term Undefined(const std::string& name) {
    translation_.Note(translation_.Find(scalar_, name),
                      absl::StrCat(name, " is not defined here, so it is empty, as on GitHub"));
    return {};
  }

  std::optional<Term> TestOfEquality(const Term& source, const std::vector<Term>& operands) {
    if (!source.is(Term::Kind::kOperator) || !IsAmong(source.text, "== !=") ||
        operands[0].is_literal() == operands[1].is_literal()) {
      return std::nullopt;
    }
    const size_t literal = operands[0].is_literal() ? 0 : 1;
    const std::optional<Equality> equality =
        GitHubEquality(operands[1 - literal], operands[literal]);
    if (!equality) return std::nullopt;
    if (equality->mixes_types) {
      translation_.Note(scalar_.at(), absl::StrCat(ToExpression(source),
                                                   " compares a boolean with text; as on GitHub, "
                                                   "true does not equal 'true'"));
    }
    return source.text == "==" ? equality->holds : Not(equality->holds);
  }

  void NoteCapitals(const Term& source, const std::vector<Term>& operands) {
    const bool compares = operands.size() == 2 && IsAmong(absl::AsciiStrToLower(source.text),
                                                          "== != contains startswith endswith");
    if (compares && !IsTrusted(operands[0])) NoteCapitals(operands[1]);
    if (compares && !IsTrusted(operands[1])) NoteCapitals(operands[0]);
  }

  void NoteCapitals(const Term& literal) {
    if (!literal.is(Term::Kind::kText) || std::ranges::none_of(literal.text, absl::ascii_isupper)) {
      return;
    }
    translation_.Note(translation_.Find(scalar_, literal.text),
                      absl::StrCat("the comparison with ", Quote(literal.text),
                                   " heeds case, which GitHub's does not"));
  }

  // A test of whether the runner's label names Windows or macOS has its answer, since the first
  // step fails for such a label.
  std::optional<Term> TestOfPlatform(const Term& source, const std::vector<Term>& operands) const {
    const bool tests = operands.size() == 2 && operands[1].is(Term::Kind::kText) &&
                       IsAmong(absl::AsciiStrToLower(source.text), "== != contains startswith");
    if (!tests || contexts_.runner_label.is_literal() ||
        ToExpression(operands[0]) != ToExpression(contexts_.runner_label) ||
        !(absl::StrContains(operands[1].text, "windows") ||
          absl::StrContains(operands[1].text, "macos"))) {
      return std::nullopt;
    }
    return Bool(source.text == "!=");
  }

  // Comparisons that read better without GitHub's value in between.
  std::optional<Term> CompareWithLiteral(const Term& source) {
    if (!source.is(Term::Kind::kOperator) || (source.text != "==" && source.text != "!=") ||
        !source.operands[1].is(Term::Kind::kText)) {
      return std::nullopt;
    }
    const std::string name = absl::StrJoin(source.operands[0].path, ".");
    std::string text = source.operands[1].text;
    if (name == "github.ref_name" && !text.ends_with("/merge")) {
      NoteCapitals(source.operands[1]);
      return Compare(source.text, Or(GitName("branch"), GitName("tag")), Text(text));
    }
    if (name != "github.event_name") return std::nullopt;
    absl::AsciiStrToLower(&text);
    if (text == "workflow_dispatch") text = "manual";
    if (text == "repository_dispatch") text = "external";
    if (text == "create") {
      const Term creates = And(Compare("==", EventName(), Text("push")), AsBool(GitName("tag")));
      return source.text == "==" ? creates : Not(creates);
    }
    return Compare(source.text, EventName(), Text(text));
  }

  Term CallOf(const std::string& name, std::vector<Term> arguments) {
    const auto* rule = std::ranges::find_if(kFunctionRules, [&name](const FunctionRule& own) {
      return absl::EqualsIgnoreCase(own.name, name);
    });
    if (rule == kFunctionRules.end())
      return Refuse(name + "(", "...) is not a function of GitHub's");
    if (arguments.size() < rule->fewest || arguments.size() > rule->most) {
      return Refuse(name + "(", "...) has the wrong number of arguments");
    }
    if (absl::string_view(rule->name) != "hashFiles") return Call(rule->name, std::move(arguments));
    return contexts_.hash_files ? contexts_.hash_files(arguments)
                                : Refuse(name + "(", "...) works only in a step");
  }

  Term LookUp(const std::vector<std::string>& path) {
    const std::string name = absl::StrJoin(path, ".");
    const std::vector<std::string> lower = absl::StrSplit(absl::AsciiStrToLower(name), '.');
    const std::string& context = lower[0];
    if (context == "matrix") {
      const std::optional<Term> value =
          contexts_.matrix == nullptr ? std::nullopt : contexts_.matrix->LookUp(path);
      return value ? *value : Undefined(name);
    }
    if (context == "needs" || context == "jobs") return Need(path, name);
    if (context == "inputs") return Input(path, 1, name);
    if (absl::StartsWith(name, "github.event.inputs")) {
      // Here every input is text, whatever its type.
      const Term input = Substitute(Input(path, 3, name), [](Term reference) {
        reference.is_number = false;
        return std::optional(std::move(reference));
      });
      return path.size() == 4 ? AsStored(input) : input;
    }
    if (absl::StartsWith(name, "github.event.client_payload.") && path.size() == 4) {
      return Reference({"event", "values", path[3]}, kTextOrNull | Term::kMayBeBool);
    }
    if (path.size() == 2 && context == "env") {
      const Term* own = contexts_.step_env.Find(VariableName(path[1]));
      return own != nullptr ? AsStored(*own) : Variable(VariableName(path[1]));
    }
    if (path.size() == 2 && context == "secrets") {
      const auto passed = contexts_.workflow->secrets.find(lower[1]);
      return passed != contexts_.workflow->secrets.end() ? passed->second
                                                         : Secret(VariableName(path[1]));
    }
    if (path.size() == 2 && context == "vars") return Var(VariableName(path[1]), name);
    if (path.size() > 2 && context == "steps") return EarlierStepValue(path, name);
    const std::optional<Term> value = Property(absl::StrJoin(lower, "."));
    if (value) return *value;
    if (contexts_.workflow->can_start && lower.size() > 2 &&
        absl::StartsWith(name, "github.event.") && IsAmong(lower[2], kOtherEventsParts)) {
      translation_.NoteOnce(
          translation_.Find(scalar_, name),
          absl::StrCat("github.event.", lower[2], " is empty, since no event of buildml's has it"));
      return {};
    }
    return Refuse(name);
  }

  std::optional<Term> Property(const std::string& name) {
    for (const SameProperty& same : kSameProperties) {
      if (IsAmong(name, same.theirs)) {
        return Reference(absl::StrSplit(same.ours, '.'), same.types, same.trusted);
      }
    }
    for (const auto& [own, text] : kFixedProperties) {
      if (name == own) return Text(text);
    }
    if (IsAmong(name, kVariableProperties)) {
      return Variable(absl::AsciiStrToUpper(VariableName(name)));
    }
    if (name == "github.token") return Secret("GITHUB_TOKEN");
    if (name == "github.workflow") return Text(contexts_.workflow->name);
    if (name == "github.job") return Text(contexts_.job);
    if (IsAmong(name, "github.event.repository.fork github.event.release.draft"))
      return Bool(false);
    if (name == "github.event.pull_request.draft") {
      translation_.NoteOnce(translation_.Find(scalar_, name),
                            "a draft counts as any other pull request");
      return Bool(false);
    }
    if (name == "github.event.repository.default_branch") {
      const std::string& branch = translation_.request().default_branch;
      return branch.empty() ? Refuse(name, "is not known, since git has no origin/HEAD")
                            : Text(branch);
    }
    if (name == "github.event_name") {
      return Choose(Compare("==", EventName(), Text("manual")), Text("workflow_dispatch"),
                    EventName());
    }
    if (name == "github.event.merge_group.head_ref") {
      return Choose(Compare("==", EventName(), Text("merge_group")), GitName("ref"), Term());
    }
    if (name == "github.ref_type") return Choose(GitName("tag"), Text("tag"), Text("branch"));
    if (name == "github.ref_name") {
      const Term number = *Property("github.event.number");
      return Or(Or(GitName("branch"), GitName("tag")), Concat({number, Text("/merge")}));
    }
    if (name == "github.action_path" && contexts_.action_inputs != nullptr) {
      return Concat({Variable("GITHUB_WORKSPACE"), Text("/" + contexts_.action_folder)});
    }
    if (name == "runner.arch") {
      if (contexts_.arch.is_false()) return Variable("RUNNER_ARCH");
      return Choose(Compare("==", contexts_.arch, Text("aarch64")), Text("ARM64"), Text("X64"));
    }
    if (name == "strategy.job-index" && contexts_.matrix != nullptr) {
      translation_.NoteOnce(translation_.Find(scalar_, name),
                            "strategy.job-index is a digest of the cell's name, and not a number");
      return Call("digest", {Reference({"job", "name"}, Term::kMayBeText, /*trusted=*/true)});
    }
    return RepositoryProperty(name);
  }

  std::optional<Term> RepositoryProperty(const std::string& name) {
    const std::string& known = contexts_.workflow->repository;
    const std::string whole = known.empty() ? "OWNER/NAME" : known;
    std::optional<Term> value;
    if (IsAmong(name,
                "github.repository github.event.repository.full_name "
                "github.event.pull_request.base.repo.full_name")) {
      value = Text(whole);
    } else if (IsAmong(name, "github.repository_owner github.event.repository.owner.login")) {
      value = Text(whole.substr(0, whole.find('/')));
    } else if (name == "github.workflow_ref") {
      value = Concat(
          {Text(absl::StrCat(whole, "/", translation_.request().file, "@")), GitName("ref")});
    } else if (name == "github.event.repository.name") {
      value = Text(whole.substr(whole.find('/') + 1));
    } else if (name == "github.event.pull_request.head.repo.full_name") {
      value = And(*Property("github.event.number"),
                  Choose(*Property("github.event.pull_request.head.repo.fork"),
                         Text(kForkRepository), Text(whole)));
    }
    if (value && known.empty()) return Refuse(name, "is not known; import with --repository");
    return value;
  }

  Term Input(const std::vector<std::string>& path, size_t first, const std::string& name) {
    const bool of_action = contexts_.action_inputs != nullptr && first == 1;
    if (path.size() == first) {
      return of_action ? Refuse(name) : Reference({"params"}, Term::kAnything);
    }
    const Terms& inputs = of_action ? *contexts_.action_inputs : contexts_.workflow->inputs;
    const auto found = inputs.find(absl::AsciiStrToLower(path[first]));
    return found == inputs.end() ? Undefined(name) : Follow(found->second, path, first + 1);
  }

  Term Var(const std::string& variable, const std::string& name) {
    const std::string param = "vars_" + variable;
    translation_.NoteOnce(
        translation_.Find(scalar_, name),
        absl::StrCat(name, " is the parameter ", param, "; give its value as the default"));
    contexts_.workflow->params.Set(param, Node().Set("default", Node::Scalar("")));
    return Reference({"params", param}, Term::kMayBeText);
  }

  Term Need(const std::vector<std::string>& path, const std::string& name) {
    std::vector<std::string> ours = path;
    ours[0] = "needs";
    if (path.size() == 1 || path[1] == "*") return Reference(ours, Term::kAnything);
    const auto found = contexts_.needs.find(absl::AsciiStrToLower(path[1]));
    if (found == contexts_.needs.end()) return Undefined(name);
    if (found->second.name.empty()) return Refuse(name, "reads a job that is left out");
    ours[1] = found->second.name;
    if (path.size() == 2 || (path.size() == 3 && path[2] == "outputs")) {
      return Reference(ours, Term::kAnything);
    }
    if (path.size() == 3 && path[2] == "result") return Reference(ours, Term::kMayBeText);
    if (path.size() != 4 || path[2] != "outputs") return Undefined(name);
    if (found->second.has_any_output) return Reference(ours, kTextOrNull);
    const auto output = found->second.outputs.find(absl::AsciiStrToLower(path[3]));
    return output == found->second.outputs.end() ? Undefined(name) : output->second;
  }

  Term EarlierStepValue(const std::vector<std::string>& path, const std::string& name) {
    if (contexts_.steps == nullptr || path[1] == "*") return Refuse(name);
    const auto found = contexts_.steps->find(absl::AsciiStrToLower(path[1]));
    if (found == contexts_.steps->end()) return Undefined(name);
    const EarlierStep& step = found->second;
    if (path.size() == 3 && IsAmong(path[2], "outcome conclusion")) {
      if (step.is_skipped) return Text("skipped");
      return step.id.empty() ? Refuse(name)
                             : Reference({"steps", step.id, path[2]}, Term::kMayBeText);
    }
    if (path.size() != 4 || path[2] != "outputs") return Refuse(name);
    if (step.is_skipped) return {};
    if (!step.outputs) return Reference({"steps", step.id, "outputs", path[3]}, kTextOrNull);
    const auto output = step.outputs->find(absl::AsciiStrToLower(path[3]));
    return output == step.outputs->end() ? Refuse(name) : output->second;
  }

  const Contexts& contexts_;
  Translation& translation_;
  const Value& scalar_;
};

Term Unreadable(const Value& scalar, const absl::Status& error) {
  return Problem(scalar.at(), std::string(error.message()));
}

}  // namespace

Term Contexts::Translate(const Value& scalar) const {
  if (scalar.is_null()) return {};
  if (scalar.is_bool()) return Bool(scalar.truthy());
  if (!scalar.is_text()) {
    return Problem(scalar.at(), absl::StrCat("expected one value, found ", scalar.KindName()));
  }
  // A block scalar that is one expression ends in a line feed, which must not make it text.
  const absl::string_view bare = absl::StripAsciiWhitespace(scalar.text());
  const bool is_whole = absl::EndsWith(bare, "}}") && bare.rfind("${{") == 0;
  const absl::StatusOr<Term> source = ParseTemplate(is_whole ? bare : scalar.text());
  if (!source.ok()) return Unreadable(scalar, source.status());
  return ExpressionTranslator(*this, scalar).Translate(*source);
}

Term Contexts::TranslateCondition(const Value& scalar) const {
  const absl::string_view text = absl::StripAsciiWhitespace(scalar.text());
  if (scalar.is_null() || (scalar.is_text() && text.empty())) return Bool(true);
  if (!scalar.is_text()) return Translate(scalar);
  const absl::StatusOr<Term> source =
      absl::StrContains(text, "${{") ? ParseTemplate(text) : ParseTerm(text, Dialect::kGitHub);
  if (!source.ok()) return Unreadable(scalar, source.status());
  if (source->is(Term::Kind::kConcat)) {
    return Problem(scalar.at(),
                   "a condition with text around its ${{ }} is always true on GitHub, which can "
                   "hardly be what is meant");
  }
  Term condition = AsCondition(ExpressionTranslator(*this, scalar).Translate(*source));
  // Any status function lifts the rule that all before must have succeeded, even one that could not
  // change the result.
  const bool lost_status = CallsStatus(*source) && !CallsStatus(condition);
  return lost_status ? AsCondition(And(Call("always", {}), std::move(condition))) : condition;
}

void Contexts::ReadEnv(const Value& map, Variables& env, Problems& problems) const {
  for (const Value::Member& member : MembersOf(map, "env", problems)) {
    const std::string name = VariableName(member.key);
    if (name != member.key) {
      translation->Note(member.at, absl::StrCat("the variable ", member.key, " is named ", name));
    }
    // A boolean keeps the spelling that GitHub gives it.
    const Term value = Checked(Translate(member.value), problems);
    env.Set(name, value.is_literal() ? Text(value.text) : value);
  }
}

Node Contexts::TranslateTree(const Value& value, Problems& problems) const {
  if (value.is_null()) return Node::Word("null");
  if (value.is_scalar()) {
    const Term term = Checked(Translate(value), problems);
    return term.is(Term::Kind::kNull) ? Node::Word("null") : Node::Of(term);
  }
  Node node;
  for (const Value& item : value.items()) node.Add(TranslateTree(item, problems));
  for (const Value::Member& member : value.members()) {
    node.Set(member.key, TranslateTree(member.value, problems));
  }
  return node.present() ? node : Node::Word(value.is_list() ? "[]" : "{}");
}

}  // namespace buildml::importer
