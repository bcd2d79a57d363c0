#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/pipeline/binder.h"
#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using Cases = std::vector<std::pair<std::string, std::string>>;

constexpr const char* kCell = "a[python=3.10,gpu=h100,note=hi]";

// A job that has something in every context, and `keys` as its last lines.
Fixture Rich(const std::string& keys) {
  Fixture fixture(R"(params:
  text: {default: hi}
  flag: {type: boolean, default: false}
  pick: {type: choice, options: [x, y], default: x}
jobs:
  up: {run: x}
  a:
    needs: up
    matrix:
      python: [3.10]
      gpu: [{name: h100, archs: [sm_90, sm_80], none: null}]
      note: ["${{ params.text }}"]
)" + keys + "\n");
  fixture.ended["up"] = {"failure", {{"version", "1.2"}, {"ok", "true"}}};
  return fixture;
}

Fixture InEnv(const std::string& expression) {
  return Rich("    run: x\n    env:\n      V: >-\n        ${{ " + expression + " }}");
}

Fixture InScript(const std::string& expression) {
  return Rich("    run: >-\n      echo ${{ " + expression + " }}");
}

TEST_CASE("expressions have these values") {
  for (const auto& [expression, value] : Cases{
           {"matrix.python", "3.10"},
           {"matrix.python == 3.10 && matrix.python == '3.10'", "true"},
           {"matrix.python == 3.1", "false"},
           {"matrix.gpu == 'h100' && matrix['gpu'].name != 'H100'", "true"},
           {"matrix.gpu.archs == ['sm_90', 'sm_80']", "true"},
           {"matrix.gpu.none", "absent"},
           {"git.tag == '' && git.tag == null && false != null", "true"},
           {"needs.up.outputs.ok == true", "true"},
           {"needs.up.outputs.version", "1.2"},
           {"needs.up.outputs.other || 'none'", "none"},
           {"needs.up.result", "failure"},
           {"params.flag && 'on' || 'off'", "off"},
           {"true || false && false", "true"},
           {"(true || false) && !'0'", "false"},
           {"'it''s }} ${{'", "it's }} ${{"},
           {"format('{1}-{0}{{}}{2}', 'a', -1, null)", "-1-a{}"},
           {"contains(matrix.gpu.archs, 'sm_80') && !contains(matrix.gpu.archs, 'sm')", "true"},
           {"contains(git.ref, 'heads') && startsWith(git.branch, 'fix/')", "true"},
           {"endsWith(git.branch, 'fix') || startsWith(git.tag, 'v')", "false"},
           {"date('%Y%m%d.%H')", "20250131.08"},
           {"date('%s', git.commit_time)", "1700000000"},
           {"date('%j', run.date)", "031"},
           {"digest('abc')", Sha256Hex("abc")},
           {"digest('ab', 'c') == digest('a', 'bc')", "false"},
           {"hashFiles('a/**', '!a/b')", "hash of a/** !a/b"},
           {"format('{0} {1} {2} {3}', run.id, run.number, run.attempt, event.name)",
            "41 7 2 manual"},
           {"format('{0} {1} {2}', git.commit, git.parent, git.commit_time)",
            "c0ffee beef 2023-11-14T22:13:20Z"},
           {"job.name", kCell},
       }) {
    CAPTURE(expression);
    Job job = InEnv(expression).JobNamed(kCell);
    CHECK(job.env.try_emplace("V", "absent").first->second == value);
  }
}

TEST_CASE("a wrong expression is found before the run, even where it is never evaluated") {
  std::string doubling = "'0123456789'";
  for (int i = 0; i < 30; ++i) doubling = absl::StrCat("format('{0}{0}', ", doubling, ")");
  for (const auto& [expression, error] : Cases{
           {"false && matrx.python", R"(unknown context "matrx"; did you mean "matrix"?)"},
           {"false && matrix.pyhton", R"(did you mean "python"?)"},
           {"matrix.gpu.arch", R"(matrix.gpu has no "arch"; did you mean "archs"?)"},
           {"false && params.txet", R"(did you mean "text"?)"},
           {"false && needs.a.result", "not in this job's needs"},
           {"needs.upp.result", R"(did you mean "up"?)"},
           {"needs.up.output.x", "write needs.JOB.outputs.NAME"},
           {"github.sha", "use git, run or event"},
           {"git", "needs a property"},
           {"startswith('a', 'b')", R"(did you mean "startsWith"?)"},
           {"always(1)", "write always()"},
           {"contains('a')", "wrong number of arguments"},
           {"git.tag = 'a'", "the operators are"},
           {"git.tag == \"a\"", "single quotes"},
           {"'open", "never closed"},
           {"", "expected a value"},
           {"\u00a0git.tag", "expected a value, found a no-break space (U+00A0)"},
           {"git.tag\u00a0== 'v1'", "found a no-break space (U+00A0)"},
           {"git.\u200btag", "found a zero-width space (U+200B)"},
           {"git.tag == \u2018v1\u2019", "its first character is not ASCII"},
           {"git. tag", "expected a name, found a space"},
           {"format('{1}', 'a')", "no argument for {1}"},
           {"format('{0}', matrix.gpu)", "a map cannot be used as text"},
           {"date('today')", "takes a format first"},
           {"date('%s', 'noon')", "is not a time"},
           {"hashFiles('../x')", "out of the workspace"},
           {std::string(5000, '('), "more than 300 terms"},
           {doubling, "more than 1 MiB"},
       }) {
    CAPTURE(expression);
    CHECK_THAT(InEnv(expression).Errors(), Has("p.yml:17:9: ") && Has(error) && !Has("\n"));
  }
}

TEST_CASE("keys that are settled early cannot read what comes later") {
  for (const auto& [keys, error] : Cases{
           {"matrix: {x: ['${{ run.id }}']}", "run.id is not available in matrix"},
           {"matrix: {x: ['${{ matrix.x }}']}", "matrix.x is not available in matrix"},
           {"fail_fast: '${{ needs.a.result }}'", "needs.a is not available in fail_fast"},
           {R"(allow_failure: "${{ hashFiles('a') }}")", "hashFiles() is not available"},
       }) {
    CHECK_THAT(Fixture::OfJob("run: x, " + keys).Errors(), Has(error) && !Has("\n"));
  }
  CHECK_THAT(Fixture("concurrency: ${{ run.number }}\njobs: {a: {run: x}}").Errors(),
             Has("not available in concurrency"));
}

TEST_CASE("text that an outsider chooses stays out of scripts") {
  for (const char* expression :
       {"git.ref", "git.branch", "git.tag", "git.tag || 'none'", "params.text", "matrix.note",
        "job.name", "needs.up.outputs.version", "format('-{0}', git.branch)", "true && git.ref",
        "date(format('%Y{0}', params.text))"}) {
    CAPTURE(expression);
    CHECK_THAT(InScript(expression).Errors(), Has("pass it through env"));
  }
  CHECK_THAT(Rich("    run: x\n    finally: ${{ git.ref }}").Errors(), Has("through env"));
  for (const auto& [expression, value] : Cases{
           {"git.tag && 'release' || 'dev'", "dev"},
           {"needs.up.outputs.ok && 'yes' || 'no'", "yes"},
           {"startsWith(params.text, 'h')", "true"},
           {"params.pick", "x"},
           {"matrix.python", "3.10"},
           {"digest(git.branch)", Sha256Hex("fix/a")},
           {"git.branch_slug", BranchSlug("fix/a")},
       }) {
    CAPTURE(expression);
    CHECK(InScript(expression).Errors().empty());
    CHECK(InScript(expression).JobNamed(kCell).script == "echo " + value);
  }
}

TEST_CASE("`if` is an expression with or without braces") {
  for (const char* holds : {"true", "git.branch == 'fix/a'", "${{ !git.tag }}", "'!params.flag'",
                            "|\n      ${{ git.branch }}", "needs.up.result == 'failure'"}) {
    CHECK(Ok(Rich(absl::StrCat("    run: x\n    if: ", holds)).Bind(kCell)).has_value());
  }
  for (const char* fails : {"false", "git.tag", "${{ params.flag }}", "needs.up.outputs.none"}) {
    CHECK_FALSE(Ok(Rich(absl::StrCat("    run: x\n    if: ", fails)).Bind(kCell)).has_value());
  }
  CHECK_THAT(Rich("    run: x\n    if: ${{ false }} && true").Errors(), Has("the whole condition"));
}

TEST_CASE("what an upstream job gives is checked when it comes") {
  Fixture fixture = Rich("    run: x\n    timeout: ${{ needs.up.outputs.limit }}");
  fixture.ended["up"].values["limit"] = "soon";
  CHECK_THAT(ErrorOf(fixture.Bind(kCell)), Has("p.yml:15:14: timeout: \"soon\""));
  fixture.ended["up"].values["limit"] = std::string("1h\0", 3);
  CHECK_THAT(ErrorOf(fixture.Bind(kCell)), Has("NUL"));
  fixture.ended.clear();
  CHECK(fixture.Bind(kCell).status() == absl::UnavailableError("it has no result"));
}

TEST_CASE("a branch's slug is an image tag that no other branch has") {
  CHECK(BranchSlug("main") == "main");
  const std::string long_name(200, 'a');
  std::set<std::string> slugs;
  for (const std::string& branch : Names{"fix/a", "fix-a", "fix_a", "Fix/a", "-a", ".a", "été",
                                         BranchSlug("fix/a"), long_name + "1", long_name + "2"}) {
    CAPTURE(branch);
    CHECK(IsPlainName(BranchSlug(branch), 100));
    CHECK(slugs.insert(BranchSlug(branch)).second);
  }
}

TEST_CASE("parameters are typed, and checked against what is declared") {
  Fixture fixture = Rich("    run: x");
  fixture.submission.params = {{"flag", "Yes"}};
  CHECK(Ok(fixture.Load()).params() == Texts{{"flag", "true"}, {"pick", "x"}, {"text", "hi"}});
  fixture.submission.params = {{"flag", "2"}, {"pick", "z"}, {"txet", ""}, {"text", "\xff"}};
  CHECK_THAT(fixture.Errors(), Has(R"(4:3: parameter "flag": "2" is not true or false)") &&
                                   Has(R"("z" is not one of x, y)") && Has("not UTF-8") &&
                                   Has(R"(unknown parameter "txet"; did you mean "text"?)"));
  for (const auto& [declaration, error] : Cases{
           {"{type: choice, default: a}", "needs a list of \"options\""},
           {"{type: choice, options: [a], default: b}", "is not one of a"},
           {"{options: [a], default: a}", "go with \"type: choice\""},
           {"{default: '${{ git.tag }}'}", "an expression cannot be used here"},
       }) {
    CHECK_THAT(Fixture("params: {p: " + declaration + "}\njobs: {a: {run: x}}").Errors(),
               Has(error));
  }
}

TEST_CASE("a required parameter is unknown to Validate and missing to Load") {
  const Fixture fixture(R"(params: {size: {type: choice, options: [1G, 2G]}}
jobs:
  a:
    matrix: {size: ["${{ params.size }}"]}
    runs_on: {memory: "${{ matrix.size }}"}
    run: x
  b: {needs: a, matrix: {size: [1G]}, run: x}
)");
  CHECK(Ok(fixture.Validate()) == Names{"a[size=?]", "b[size=1G]"});
  CHECK_THAT(ErrorOf(fixture.Load()), Has("-p size=") && !Has("\n"));
}

TEST_CASE("concurrency is a group, with or without cancelling") {
  const auto read = [](const std::string& value) {
    const Graph graph = Ok(Fixture("jobs: {a: {run: x}}\nconcurrency: " + value).Load());
    const Concurrency found = graph.concurrency().value_or(Concurrency{"none"});
    return found.group + (found.cancel_in_progress ? " cancels" : "");
  };
  CHECK(read("ci-${{ git.branch }}") == "ci-fix/a");
  CHECK(read("{group: g, cancel_in_progress: '${{ !git.tag }}'}") == "g cancels");
  CHECK(read("{group: '${{ git.tag }}'}") == "none");
  CHECK_THAT(Fixture("jobs: {a: {run: x}}\nconcurrency: {cancel-in-progress: true}").Errors(),
             Has(R"("group" is required)") && Has(R"(did you mean "cancel_in_progress"?)"));
}

}  // namespace
}  // namespace buildml::pipeline
