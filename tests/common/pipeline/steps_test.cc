#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/pipeline/shell_quoting.h"
#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

using testing::Has;

// A job of a step with the id "a", and then one with these keys.
Fixture OfSecondStep(const std::string& keys, const std::string& job_keys = "") {
  return Fixture::OfJob(absl::StrCat(job_keys, "steps: [{id: a, run: make}, {", keys, "}]"));
}

Step SecondStep(const std::string& keys) { return OfSecondStep(keys).JobNamed("a").steps.at(1); }

TEST_CASE("a step has all that is known before the job starts filled in") {
  const Job job = Fixture(R"(jobs:
  a:
    matrix: {py: [3.10]}
    steps:
      - run: "# set up\n\n  make ${{ matrix.py }}\nmore"
      - - {id: probe, run: probe}
        - name: Build ${{ matrix.py }}
          run: build
          env: {PY: "${{ matrix.py }}", NONE: null, FOUND: "${{ steps.probe.outputs.x }}"}
          timeout: 5m
          working_directory: src
          allow_failure: true
    finally: tidy)")
                      .JobNamed("a[py=3.10]");
  REQUIRE(job.steps.size() == 3);
  CHECK(job.script.empty());
  CHECK(job.finally_script == "tidy");
  CHECK(job.steps[0].name == "make ${{ matrix.py }}");
  CHECK(job.steps[0].script == "# set up\n\n  make 3.10\nmore");
  CHECK(job.steps[1].name == "probe");
  const Step& step = job.steps[2];
  CHECK(step.name == "Build 3.10");
  CHECK(step.env == Texts{{"PY", "3.10"}});
  CHECK(step.env_expressions == Texts{{"FOUND", "steps.probe.outputs.x"}});
  CHECK(step.timeout == absl::Minutes(5));
  CHECK(step.working_directory == "src");
  CHECK(step.allow_failure);
}

TEST_CASE("a step's condition is left with only what the agent can know") {
  for (const auto& [written, left] : std::vector<std::pair<std::string, std::string>>{
           {"true", ""},
           {"git.branch", ""},
           {"false", "false"},
           {"always()", "always()"},
           {"git.branch == 'main'", "false"},
           {"failure() && git.branch == 'main'", "false"},
           {"failure() || git.branch == 'main'", "(failure() || false)"},
           {"steps.a.outputs.b == git.branch", "(success() && (steps.a.outputs.b == 'fix/a'))"}}) {
    CAPTURE(written);
    CHECK(SecondStep(absl::StrCat("run: x, if: \"", written, "\"")).condition == left);
  }
}

TEST_CASE("a step that cannot run takes no secret, and its values need make no sense") {
  const Job job = OfSecondStep(
                      "if: git.tag, run: x, timeout: '${{ git.branch }}', "
                      "env: {T: '${{ secrets.TOKEN }}'}")
                      .JobNamed("a");
  CHECK(job.secrets.empty());
  CHECK(job.steps[1].script.empty());
}

TEST_CASE("a step's secret is among the job's, and may be left out of the key") {
  const Job job = OfSecondStep("run: x, env: {T: 'Bearer ${{ secrets.TOKEN }}', N: '1'}",
                               "unkeyed: [TOKEN, N], ")
                      .JobNamed("a");
  REQUIRE(job.secrets.size() == 1);
  CHECK(job.secrets[0].name == "TOKEN");
  CHECK(job.unkeyed == std::set<std::string>{"N", "TOKEN"});
}

TEST_CASE("an earlier step's value reaches a script only in a variable") {
  const Step step = SecondStep(
      R"(run: "echo ${{ steps.a.outputs.b }} '${{ steps.a.outputs.c || git.branch }}'")");
  CHECK(step.script == R"(echo ${BUILDML_VALUE_1} ''"${BUILDML_VALUE_2}"'')");
  CHECK_THAT(step.env_expressions.at("BUILDML_VALUE_2"), Has("'fix/a'"));
}

TEST_CASE("a variable is expanded whatever quotes are open") {
  for (const char* script :
       {"", "echo \"it's ", "# it's\necho ", "echo \\' ", "echo 'a' ", "a=\"$(b 'c') d's ",
        "cat <<END\nit's ", "cat <<-'END'\n\tit's\n\tEND\necho ", "cat <<<'a' ", "echo $'\\'' ",
        "a=$((1 << 2))\necho ", "cat <<'END' "}) {
    CAPTURE(script);
    CHECK(ExpansionAfter(script, "V") == "${V}");
  }
  for (const char* script : {"echo '", "echo a#'", "echo \"$(b '", "echo \"`b '", "echo \"'\" '\n",
                             "a=$((1 << 2))\necho '", "cat <<A\n'\nA\necho '"}) {
    CAPTURE(script);
    CHECK(ExpansionAfter(script, "V") == "'\"${V}\"'");
  }
  for (const char* script : {"cat <<'END'\n", "cat << \"A B\"\nA\n", "cat <<\\END\na ",
                             "cat <<A <<'B'\nA\n", "echo $'", "echo \\", "echo \"$"}) {
    CAPTURE(script);
    CHECK_FALSE(ExpansionAfter(script, "V"));
  }
}

TEST_CASE("a wrong step is found before the run") {
  for (const auto& [keys, error] : std::vector<std::pair<std::string, std::string>>{
           {"name: x", "\"run\" is required"},
           {"uses: actions/checkout@v4", "there are no actions"},
           {"run: x, working-directory: y", "did you mean \"working_directory\""},
           {"run: ' '", "the script is empty"},
           {"run: x, id: a", "an earlier step's id too"},
           {"run: x, id: a b", "not a usable name"},
           {"run: x, id: b, if: steps.b.outcome", "no earlier step has the id \"b\""},
           {"run: 'echo ${{ git.branch }}'", "an outsider can choose"},
           {"run: 'echo ${{ steps.a.outcome }} ${{ git.branch }}'", "an outsider can choose"},
           {"if: false, run: 'echo ${{ git.branch }}'", "an outsider can choose"},
           {"run: \"cat <<'E'\\n${{ steps.a.outputs.b }}\\nE\"", "quoted here-document"},
           {"run: 'echo ${{ secrets.T }}'", "only for the \"env\" of a step"},
           {"run: x, if: secrets.T", "only for the \"env\" of a step"},
           {"run: 'echo ${{ failure() }}'", "only for the \"if\""},
           {"run: x, name: '${{ steps.a.outcome }}'", "steps is only for"},
           {"run: x, env: {BUILDML_X: y}", "is reserved"},
           {"run: x, env: '${{ fromJSON(steps.a.outputs.b) }}'", "write a map"},
           {"run: x, env: {A: '${{ hashFiles(steps.a.outputs.b) }}'}", "cannot depend on steps"},
           {"run: x, env: {A: '${{ matrix.b }}'}", "this job has no matrix"},
           {"run: x, timeout: 5", "steps.timeout"},
           {"run: x, working_directory: $HOME", "read by no shell"}}) {
    CAPTURE(keys);
    CHECK_THAT(OfSecondStep(keys).Errors(), Has(error) && Has("p.yml:3:") && !Has("\n"));
  }
  for (const auto& [keys, error] : std::vector<std::pair<std::string, std::string>>{
           {"steps: []", "there are none"},
           {"steps: [make]", "expected a step"},
           {"steps: {run: make}", "expected a list of steps"},
           {"run: x, steps: [{run: y}]", "cannot be beside \"run\""},
           {"bake: {}, steps: [{run: y}]", "cannot be beside \"bake\""},
           {"run: 'echo ${{ env.A }}'", "reads a variable as $NAME"},
           {"steps: [{id: a, run: x}], finally: '${{ steps.a.outcome }}'", "steps is only for"},
           {"secrets: [T], steps: [{run: x, env: {A: '${{ secrets.T }}'}}]", "as env.T"}}) {
    CAPTURE(keys);
    CHECK_THAT(Fixture::OfJob(keys).Errors(), Has(error) && !Has("\n"));
  }
}

}  // namespace
}  // namespace buildml::pipeline
