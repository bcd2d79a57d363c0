#include "client/import/buildkite_values.h"

#include <re2/re2.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/import/term_parser.h"
#include "common/base/text.h"

namespace buildml::importer {
namespace {

// The variables that a command has from its host, the helper or its own step.
constexpr char kCommandVariables[] =
    "HOME PATH PWD USER HOSTNAME TMPDIR RANDOM CI BUILDKITE_BUILD_CHECKOUT_PATH BUILDKITE_LABEL "
    "BUILDKITE_STEP_KEY BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT";

Term Fact(const char* context, const char* property) {
  const bool is_certain = absl::string_view(context) == "run" || IsAmong(property, "commit name");
  return Reference({context, property}, Term::kMayBeText | (is_certain ? 0 : Term::kMayBeNull));
}

// Whether `text` matches a pattern in which "*" stands for any text.
Term MatchesPattern(const Term& text, const std::string& pattern, const Location& at) {
  const std::vector<std::string> parts = absl::StrSplit(pattern, '*');
  if (parts.size() == 1) return Compare("==", text, Text(pattern));
  if (parts.size() == 3 && parts[0].empty() && parts[2].empty()) {
    return Call("contains", {text, Text(parts[1])});
  }
  if (parts.size() > 2) {
    return Problem(at, absl::StrCat("the pattern ", Quote(pattern), " has too many \"*\""));
  }
  return And(parts[0].empty() ? Bool(true) : Call("startsWith", {text, Text(parts[0])}),
             parts[1].empty() ? Bool(true) : Call("endsWith", {text, Text(parts[1])}));
}

// Translates a regular expression that is plain text, perhaps with anchors and ".*" at its ends.
Term MatchesRegex(const Term& text, const std::string& regex, const Location& at) {
  static const LazyRE2 kPlain = {R"((\^?)((?:[^\\^$.*+?()\[\]{}|]|\\[^\w*])*)(\.\*)?(\$*))"};
  std::string start;
  std::string body;
  std::string rest;
  std::string end;
  if (!RE2::FullMatch(regex, *kPlain, &start, &body, &rest, &end)) {
    return Problem(at, absl::StrCat("buildml has no regular expressions, as in /", regex, "/"));
  }
  const std::string pattern =
      absl::StrCat(start.empty() ? "*" : "", absl::StrReplaceAll(body, {{"\\", ""}}),
                   end.empty() || !rest.empty() ? "*" : "");
  return MatchesPattern(text, pattern, at);
}

}  // namespace

BuildkiteValues::BuildkiteValues(Translation& translation) : translation_(translation) {
  const auto is_event = [](const char* name) {
    return Compare("==", Fact("event", "name"), Text(name));
  };
  built_in_.Set("BUILDKITE", Text("true"));
  built_in_.Set("BUILDKITE_COMMIT", Fact("git", "commit"));
  built_in_.Set("BUILDKITE_BRANCH",
                Or(Or(Fact("git", "branch"), Fact("git", "tag")), Fact("event", "head_ref")));
  built_in_.Set("BUILDKITE_TAG", Fact("git", "tag"));
  built_in_.Set("BUILDKITE_PULL_REQUEST", Or(Fact("event", "number"), Text("false")));
  built_in_.Set("BUILDKITE_PULL_REQUEST_BASE_BRANCH", Fact("event", "base_ref"));
  built_in_.Set("BUILDKITE_SOURCE",
                Choose(is_event("manual"), Text("ui"),
                       Choose(is_event("schedule"), Text("schedule"), Text("webhook"))));
  built_in_.Set("BUILDKITE_BUILD_ID", Fact("run", "id"));
  built_in_.Set("BUILDKITE_BUILD_NUMBER", Fact("run", "number"));
  built_in_.Set("BUILDKITE_BUILD_URL",
                AsText(Reference({"run", "url"}, Term::kMayBeText | Term::kMayBeNull)));
  built_in_.Set("BUILDKITE_JOB_ID",
                Call("digest", {Fact("run", "id"), Fact("run", "attempt"), Fact("job", "name")}));
}

void BuildkiteValues::ReadPipelineEnv(const Value& env, Problems& problems) {
  for (const Value::Member& member : MembersOf(env, "env", problems)) {
    const Term value = Checked(Interpolate(member.value), problems);
    env_.Set(VariableName(member.key), value.is_literal() ? Text(value.text) : value);
  }
}

Term BuildkiteValues::ValueOf(const std::string& name, const Location& at) {
  if (const Term* value = env_.Find(name)) return *value;
  if (const Term* value = built_in_.Find(name)) return *value;
  if (name.starts_with("BUILDKITE_") || IsAmong(name, kCommandVariables)) {
    return Problem(at, absl::StrCat("the variable ", name, " has no translation here"));
  }
  if (params_.Find(name) == nullptr) {
    translation_.Note(at, absl::StrCat(name,
                                       " comes from outside the file, so it is a parameter; "
                                       "if it is a secret, list it under secrets instead"));
    params_.Set(name, Node().Set("default", Node::Scalar("")));
    param_env_.Set(name, Node::Of(Or(Reference({"params", name}, Term::kMayBeText), Term())));
  }
  return Reference({"params", name}, Term::kMayBeText);
}

Term BuildkiteValues::Interpolate(const Value& scalar) { return Expand(scalar, nullptr); }

Term BuildkiteValues::InterpolateCommand(const Value& scalar, const Variables& step_env) {
  return Expand(scalar, &step_env);
}

Term BuildkiteValues::Expand(const Value& scalar, const Variables* step_env) {
  static const LazyRE2 kToken = {
      R"((?s)(.*?)(?:(\$\$|\\\$)|\{\{\s*matrix(\.[\w-]+|)\s*\}\}|\$([A-Za-z_]\w*)|)"
      R"(\$\{([A-Za-z_]\w*)([^{}]*)\}))"};
  constexpr size_t kLargest = 1000;
  if (scalar.is_null()) return {};
  if (scalar.is_bool()) return Bool(scalar.truthy());
  if (!scalar.is_text()) {
    return Problem(scalar.at(), absl::StrCat("expected one value, found ", scalar.KindName()));
  }
  std::vector<Term> parts;
  re2::StringPiece rest(scalar.text());
  std::string before, dollar, axis, bare, braced, operation;
  while (RE2::Consume(&rest, *kToken, &before, &dollar, &axis, &bare, &braced, &operation)) {
    parts.push_back(Text(before));
    const std::string name = bare + braced;
    if (!dollar.empty()) {
      parts.push_back(Text("$"));
    } else if (name.empty()) {
      parts.push_back(Reference({"matrix", axis.empty() ? "value" : axis.substr(1)},
                                Term::kMayBeText, /*trusted=*/true));
    } else if (step_env != nullptr) {
      const bool is_set = IsAmong(name, kCommandVariables) || step_env->Find(name) != nullptr;
      const Term value = is_set ? Term() : ValueOf(name, translation_.Find(scalar, name));
      if (value.is(Term::Kind::kProblem)) return value;
      parts.push_back(operation.empty() ? Variable(name)
                                        : Text(absl::StrCat("${", name, operation, "}")));
    } else if (const Term value = ValueOf(name, scalar.at()); operation.empty()) {
      parts.push_back(value);
    } else if (operation.starts_with(":-") || operation.starts_with('-')) {
      parts.push_back(Or(value, Text(operation.substr(operation.find('-') + 1))));
    } else {
      return Problem(scalar.at(), absl::StrCat("${", name, operation, "} works only in a command"));
    }
  }
  parts.push_back(Text(std::string(rest)));
  // Each variable of the pipeline's `env` can repeat the one before it.
  size_t size = 0;
  for (const Term& part : parts) {
    Visit(part, [&size](const Term& inner) { size += 1 + inner.text.size() / kLargest; });
  }
  if (size > 10 * kLargest) return Problem(scalar.at(), "the value grows too large");
  return Concat(std::move(parts));
}

Term BuildkiteValues::Translate(const Term& source, const Location& at) {
  if (source.is(Term::Kind::kReference)) {
    const std::string name = absl::StrJoin(source.path, ".");
    if (name == "build.tag") return Fact("git", "tag");
    if (name == "build.pull_request.id") return Fact("event", "number");
    if (name == "build.pull_request.base_branch") return Fact("event", "base_ref");
    if (name == "build.pull_request.labels") return Reference({"event", "labels"}, Term::kAnything);
    if (name == "build.pull_request.repository.fork")
      return Reference({"event", "fork"}, Term::kMayBeBool);
    if (IsAmong(name, "build.branch build.commit build.source")) {
      return built_in_.Get("BUILDKITE_" + absl::AsciiStrToUpper(source.path[1]));
    }
    if (name == "build.number") return Fact("run", "number");
    return Problem(at, name + " has no translation");
  }
  if (source.is(Term::Kind::kCall)) {
    const bool reads_env = IsAmong(source.text, "build.env env") && source.operands.size() == 1 &&
                           source.operands[0].is(Term::Kind::kText);
    return reads_env ? ValueOf(VariableName(source.operands[0].text), at)
                     : Problem(at, source.text + "() has no translation");
  }
  if (source.is(Term::Kind::kRegex)) return Problem(at, "a regular expression goes after =~");
  if (source.is(Term::Kind::kOperator) && source.text.ends_with('~')) {
    const Term matches =
        MatchesRegex(Translate(source.operands[0], at), source.operands[1].text, at);
    return source.text == "=~" ? matches : Not(matches);
  }
  std::vector<Term> operands;
  operands.reserve(source.operands.size());
  for (const Term& operand : source.operands) operands.push_back(Translate(operand, at));
  if (source.is(Term::Kind::kOperator) && source.text == "includes") {
    return Call("contains", std::move(operands));
  }
  return Rebuild(source, std::move(operands));
}

Term BuildkiteValues::BranchFilter(const Value& branches) {
  std::optional<Term> wanted;
  Term allowed = Bool(true);
  size_t count = 0;
  for (const Value& item : ItemsOf(branches)) {
    for (absl::string_view pattern : absl::StrSplit(item.text(), ' ', absl::SkipEmpty())) {
      constexpr size_t kMostPatterns = 30;
      if (++count > kMostPatterns) return Problem(item.at(), "branches has too many patterns");
      const bool excludes = absl::ConsumePrefix(&pattern, "!");
      const Term matches =
          MatchesPattern(built_in_.Get("BUILDKITE_BRANCH"), std::string(pattern), item.at());
      if (excludes) {
        allowed = And(allowed, Not(matches));
      } else {
        wanted = Or(wanted.value_or(Bool(false)), matches);
      }
    }
  }
  return And(wanted.value_or(Bool(true)), allowed);
}

Term BuildkiteValues::ConditionOf(const Value& step) {
  if (Get(step, "skip").truthy()) return Bool(false);
  Term condition = Bool(true);
  if (const Value written = Get(step, "if"); !written.is_null()) {
    const absl::StatusOr<Term> source = ParseTerm(written.text(), Dialect::kBuildkite);
    condition = source.ok() ? Translate(*source, written.at())
                            : Problem(written.at(), std::string(source.status().message()));
  }
  return AsCondition(And(condition, BranchFilter(Get(step, "branches"))));
}

void BuildkiteValues::AddField(const Value& field, Problems& problems) {
  CheckKeys(field, "text select key hint required default options format multiple", "a field",
            problems);
  const std::string name = VariableName(Get(field, "key").text());
  translation_.Note(field.at(), absl::StrCat("the field is the parameter ", name,
                                             ", which is given when the run starts"));
  Node param;
  param.Set("default", Node::Of(Text(Get(field, "default").text())))
      .Set("description", Copy(Get(field, field.Find("text") ? "text" : "select")));
  params_.Set(name, std::move(param));
  param_env_.Set("META_DATA_" + name,
                 Node::Of(Or(Reference({"params", name}, Term::kMayBeText), Term())));
}

Node BuildkiteValues::Env() const {
  Node env = EnvNode(env_);
  for (const Node& variable : param_env_.children) {
    if (env.Find(variable.key) == nullptr) env.Set(variable.key, variable);
  }
  std::string comment = "Buildkite's variables, for scripts.";
  for (const auto& [name, value] : built_in_) {
    Node node = Node::Of(AsText(value));
    node.comment = std::exchange(comment, "");
    if (env.Find(name) == nullptr) env.Set(name, std::move(node));
  }
  return env;
}

}  // namespace buildml::importer
