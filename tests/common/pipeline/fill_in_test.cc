#include "common/pipeline/fill_in.h"

#include <string>
#include <utility>
#include <vector>

#include "common/pipeline/expression.h"
#include "common/pipeline/json.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

// Looks references up in a JSON map of contexts. A context that it lacks is unknown.
Scope ScopeOfJson(const std::string& json) {
  const Value contexts = testing::Ok(ParseJson(json, Origin::kAuthor, {}));
  return {.look_up = [contexts](const Reference& reference, const Location& /*at*/) {
    const Value* context = contexts.Find(reference.Spelling(0));
    if (context == nullptr) return Value::Unknown();
    const Value* value = context->Follow(reference.path);
    return value == nullptr ? Value() : *value;
  }};
}

constexpr const char* kServerFacts =
    R"("git": {"branch": "it's }} ${{ {0}"}, "matrix": {"n": 3, "list": [[1, "a"], [2, "b"]]})";
constexpr const char* kStepFacts = R"("steps": {"a": {"outputs": {"x": "1", "y.z": "b"}}})";

std::string FilledIn(const Value& value, Diagnostics& diagnostics) {
  const Value text = FillIn(value, ScopeOfJson(std::string("{") + kServerFacts + "}"), diagnostics);
  return text.is_unknown() ? "unknown" : text.text();
}

TEST_CASE("the server and the agent together give what one evaluation would") {
  Scope agent = ScopeOfJson(std::string("{") + kStepFacts + "}");
  Scope both = ScopeOfJson(std::string("{") + kStepFacts + "," + kServerFacts + "}");
  agent.status =
      both.status = [](Operation status) { return Value::Bool(status == Operation::kFailure); };
  for (const char* text : {
           "{${{ git.branch }}} ${{ steps.a.outputs.x }}${{ git.tag }}'",
           "${{ git.branch != steps.a.outputs['y.z'] && !success() }}",
           "${{ !(steps.a.outputs.x < matrix.n) == (false || failure()) }}",
           "${{ toJSON([matrix.n, 3.10, matrix.list[steps.a.outputs.x]]) }}",
           "${{ matrix.list.*[steps.a.outputs.x] }}",
           "${{ (true && matrix.list.*[steps.a.outputs.x])[0] }}",
           "${{ case(cancelled(), fromJSON(git.branch), always(), git.branch, 1) }}",
           "${{ steps.a.outputs.none && git.branch > 1 }}",
           "${{ date('%Y', format('202{0}-01-01', steps.a.outputs.x)) }}",
       }) {
    CAPTURE(text);
    Diagnostics diagnostics;
    const Value value = ParseTemplate(text, {}, {}, diagnostics);
    CHECK(DependsOnSteps(value));
    const Value rest = ParseFilledIn(FilledIn(value, diagnostics), diagnostics);
    CHECK(ToJson(Evaluate(rest, agent, diagnostics)) == ToJson(Evaluate(value, both, diagnostics)));
    CHECK(diagnostics.ToStatus() == absl::OkStatus());
  }
}

TEST_CASE("a step's condition keeps only what the server cannot know") {
  for (const auto& [condition, rest] : std::vector<std::pair<std::string, std::string>>{
           {"matrix.n == 3", "(success() && true)"},
           {"git.branch && failure()", "failure()"},
           {"git.tag && failure()", "null"},
           {"always() || cancelled()", "(always() || cancelled())"},
           {"steps.a.outcome == git.tag", "(success() && (steps.a.outcome == null))"},
           {"failure() && params.later", "unknown"},
       }) {
    Diagnostics diagnostics;
    const Value parsed = ParseCondition(Value::Text(condition), diagnostics);
    CHECK(FilledIn(WithImplicitSuccess(parsed), diagnostics) == rest);
    CHECK(diagnostics.ToStatus().ok());
  }
  Diagnostics diagnostics;
  CHECK(FilledIn(WithImplicitSuccess(Value::Bool(true)), diagnostics) == "success()");
  CHECK(FilledIn(WithImplicitSuccess(Value::Bool(false)), diagnostics) == "false");
  FilledIn(ParseCondition(Value::Text("hashFiles(steps.a.outputs.x)"), diagnostics), diagnostics);
  CHECK_THAT(std::string(diagnostics.ToStatus().message()), testing::Has("cannot depend on steps"));
}

}  // namespace
}  // namespace buildml::pipeline
