#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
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
  fixture.ended["up"].values["list"] = R"([{"py": 3.10, "n": 2}, {"py": "${{ x"}, {}])";
  return fixture;
}

Fixture InEnv(const std::string& expression) {
  return Rich("    run: x\n    env:\n      V: >-\n        ${{ " + expression + " }}");
}

Fixture InScript(const std::string& expression) {
  return Rich("    run: >-\n      echo ${{ " + expression + " }}");
}

// `seed`, put between `before` and `after` twelve times over.
std::string Grown(const std::string& before, std::string seed, const std::string& after) {
  for (int i = 0; i < 12; ++i) seed = absl::StrCat(before, seed, after);
  return seed;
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
           {"matrix.gpu.archs[1]", "sm_80"},
           {"matrix.gpu.archs[2]", "absent"},
           {"matrix.gpu.archs[99999999999999999999999]", "absent"},
           {"['no', 'yes'][params.pick == 'x']", "yes"},
           {"matrix[format('py{0}', 'thon')]", "3.10"},
           {"params[format('p{0}', 'ick')]", "x"},
           {"params[matrix.note] || 'none'", "none"},
           {R"(fromJSON('{"3.10": "cp310"}')[matrix.python])", "cp310"},
           {R"(fromJson('{"true": {"a": 1}}')[!git.tag].a)", "1"},
           {"fromJSON('{}').a.b[0]", "absent"},
           {"fromJSON('false') || fromJSON('null') || fromJSON('1.50')", "1.50"},
           {"fromJSON(needs.up.outputs.list)[0]['py']", "3.10"},
           {"join(fromJSON(needs.up.outputs.list).*.py, ' ')", "3.10 ${{ x"},
           {"join(fromJSON('[[1, 2], [3]]')[*][*])", "1,2,3"},
           {"join([]) == '' && join(null) == '' && join('a', 'b') == 'a'", "true"},
           {"join(needs.*.result)", "failure"},
           {"contains(needs.*.result, 'failure') && !contains(needs.*.result, 'fail')", "true"},
           {"needs[format('u{0}', 'p')].outputs[format('o{0}', 'k')]", "true"},
           {"needs[matrix.note].result", "absent"},
           {"fromJSON(toJSON(needs)).up.outputs.version", "1.2"},
           {"toJSON(params)", R"({"flag":false,"pick":"x","text":"hi"})"},
           {"toJSON(matrix)", R"({"python":"3.10","gpu":{"name":"h100","archs":["sm_90","sm_80"],)"
                              R"("none":null},"note":"hi"})"},
           {"toJSON(fromJSON(needs.up.outputs.list))", R"([{"py":3.10,"n":2},{"py":"${{ x"},{}])"},
           {"toJSON([4, '4', -1, 007, 3.9, 'a\"\\'])", R"([4,"4",-1,"007","3.9","a\"\\"])"},
           {"replace(matrix.python, '.', '')", "310"},
           {"replace('aaa', 'aa', 'aaa')", "aaaa"},
           {"case(false, 'a', params.pick == 'x', 'b', fromJSON(git.tag))", "b"},
           {"case(git.tag, 'a', 'b')", "b"},
           {"1 < 2 == 3 >= 3 && !(2 <= 1)", "true"},
           {"git.tag && git.tag >= 'v2' || 'untagged'", "untagged"},
           {"event.name == 'push' && fromJSON(params.text) || 'guarded'", "guarded"},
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
           {"startWith('a', 'b')", R"(did you mean "startsWith"?)"},
           {"matrix.python < '3.13t'", R"(versions such as 12.8.1, not "3.13t")"},
           {"matrix.gpu.none >= 1", "not null"},
           {"matrix.gpu > 1", "not a map"},
           {"-1.5 < 1", R"(not "-1.5")"},
           {"1 < 2 < 3", "join two comparisons with &&"},
           {"matrix.gpu.archs[-1]", "number its items from 0"},
           {"matrix.gpu.archs[0].name", "if it is JSON, use fromJSON()"},
           {"matrix.gpu.archs.*.name", "has no items or properties"},
           {"matrix[matrix.gpu]", "a map cannot be used as text"},
           {"matrix.gpu.archs[0", R"(expected "]")"},
           {"needs.*.reslt", "is not a value"},
           {"steps.a.outcome", "of a later step"},
           {"steps.a.result", "write steps.ID.outputs.NAME"},
           {"fromJSON('')", "the text is empty"},
           {"needs.up.result && fromJSON('[1,]')",
            R"(cannot read "[1,]": parse error at line 1, column 4)"},
           {R"(fromJSON('{"a": 1, "a": 2}'))", R"(repeats the key "a")"},
           {R"(fromJSON('"\u0000"'))", "NUL"},
           {"fromJSON('" + std::string(65, '[') + "')", "more than 64 levels"},
           {"fromJSON(matrix.gpu)", "a map already"},
           {"join([[1]])", "a list cannot be used as text"},
           {"replace('a', '', 'b')", "is empty"},
           {"case(true, 1, false, 2)", "wrong number of arguments"},
           {Grown("replace(", "'a'", ", 'a', 'aaaaaaaa')"), "replace() makes more than 1 MiB"},
           {Grown("join([1, 2, 3, 4, 5], ", "'a'", ")"), "join() makes more than 1 MiB"},
           {Grown("toJSON(toJSON(", "'a'", "))"), "toJSON() makes more than 1 MiB"},
           {Grown("", "[]", ".*.*.*.*.*.*.*.*.*.*.*.*.*.*.*.*.*.*.*.*.*.*.*.*.*.*"), "300 terms"},
           {"always(1)", "write always()"},
           {"contains('a')", "wrong number of arguments"},
           {"git.tag = 'a'", "the operators are"},
           {"git.tag == \"a\"", "single quotes"},
           {"'open", "never closed"},
           {"", "expected a value"},
           {"\u00a0git.tag", "expected a value, found a no-break space (U+00A0)"},
           {"git.tag\u00a0== 'v1'", "found a no-break space (U+00A0)"},
           {"git.\u200btag", "found a zero-width space (U+200B)"},
           {"git.tag == \u2018v1\u2019", "found a curly quote (U+2018); type ' in its"},
           {"git.tag == \u00e9", "its first character is not ASCII"},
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

TEST_CASE("whole numbers and versions are in this order") {
  const std::vector<Names> rising = {{"-10"},
                                     {"-9"},
                                     {"0", "-0", "0.0"},
                                     {"0.9"},
                                     {"0.10"},
                                     {"3", "v3", "03"},
                                     {"3.9"},
                                     {"3.10"},
                                     {"12.8", "12.8.0"},
                                     {"12.8.1"},
                                     {"99999999999999999999999"}};
  for (size_t i = 0; i < rising.size(); ++i) {
    for (size_t j = 0; j < rising.size(); ++j) {
      for (const std::string& a : rising[i]) {
        const std::string text = absl::Substitute(
            "['$0' < '$1', '$0' <= '$1', '$0' > '$1', '$0' >= '$1']", a, rising[j].back());
        CAPTURE(text);
        Diagnostics diagnostics;
        CHECK(Equal(Evaluate(ParseCondition(Value::Text(text), diagnostics), {}, diagnostics),
                    Value::List({Value::Bool(i < j), Value::Bool(i <= j), Value::Bool(i > j),
                                 Value::Bool(i >= j)})));
      }
    }
  }
}

TEST_CASE("a list or a map from JSON is a key's value, and is checked as one") {
  Fixture fixture = Rich("    run: x\n    runs_on: ${{ fromJSON(needs.up.outputs.host) }}");
  fixture.ended["up"].values["host"] = "\xef\xbb\xbf{\"cpus\": 2, \"labels\": [\"a=b\"]}\r\n";
  CHECK(fixture.JobNamed(kCell).runs_on.millicpus == 2000);
  fixture.ended["up"].values["host"] = R"({"cpu": 2})";
  CHECK_THAT(ErrorOf(fixture.Bind(kCell)), Has("p.yml:15:14: ") && Has(R"(did you mean "cpus")"));
  fixture.ended["up"].values["host"] = "{cpus: 2}";
  CHECK_THAT(ErrorOf(fixture.Bind(kCell)), Has("p.yml:15:14: fromJSON() cannot read"));
}

TEST_CASE("a filter over needs reads only what it names") {
  Fixture fixture(R"(jobs:
  a: {matrix: {i: [1, 2]}, run: x}
  b: {bake: {repository: localhost/b}}
  c:
    needs: [a, b]
    run: echo ${{ join(needs.*.result) }} ${{ needs.b.images[format('i{0}', 'mage')] }}
)");
  fixture.ended = {{"a[i=1]", {"success", {{"v", "1"}}}},
                   {"a[i=2]", {"failure", {{"v", "2"}}}},
                   {"b", {"success", {}, {{"image", "b@1"}, {"other", "b@2"}}}}};
  CHECK(fixture.JobNamed("c").script == "echo failure,success b@1");
}

TEST_CASE("a call whose matrix was never computed has no outputs") {
  Fixture fixture(R"(jobs:
  pick: {run: x}
  call: {needs: pick, matrix: {x: "${{ fromJSON(needs.pick.outputs.x) }}"}, uses: ./c.yml}
  last: {needs: call, if: always(), run: x, env: {ALL: "${{ toJSON(needs) }}"}}
)");
  fixture.With("c.yml", "jobs: {a: {run: x}}\nreturns: {r: text}");
  for (const std::string& name : fixture.CellNames()) fixture.ended[name] = {"skipped"};
  CHECK(fixture.JobNamed("last").env["ALL"] == R"({"call":{"outputs":{},"result":"skipped"}})");
}

TEST_CASE("keys that are settled early cannot read what comes later") {
  for (const auto& [keys, error] : Cases{
           {"matrix: {x: ['${{ run.id }}']}", "run.id is not available in matrix"},
           {"matrix: {x: ['${{ run.url }}']}", "run.url is not available in matrix"},
           {"matrix: {x: ['${{ git.describe }}']}", "git.describe is not available in matrix"},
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
  for (const char* expression : {"git.ref",
                                 "git.branch",
                                 "git.tag",
                                 "git.tag || 'none'",
                                 "git.describe",
                                 "params.text",
                                 "matrix.note",
                                 "job.name",
                                 "needs.up.outputs.version",
                                 "format('-{0}', git.branch)",
                                 "true && git.ref",
                                 "date(format('%Y{0}', params.text))",
                                 "[git.ref][0]",
                                 "['a', git.ref][0]",
                                 "matrix[format('note')]",
                                 "params[format('text')]",
                                 "params[needs.up.result]",
                                 "join(params.*)",
                                 "event.labels[0]",
                                 "join(event.labels)",
                                 "toJSON(event.values)",
                                 "join(['a', 'b'], git.branch)",
                                 "replace(git.ref, 'a', 'b')",
                                 "replace('a', git.ref, 'b')",
                                 "replace('a', 'a', git.ref)",
                                 "toJSON(git.ref)",
                                 "toJSON(matrix)",
                                 "toJSON(needs)",
                                 "join(needs.*.outputs.version)",
                                 "needs.up.outputs[params.pick]",
                                 "fromJSON(needs.up.outputs.list)[0].py",
                                 "join(fromJSON(needs.up.outputs.list).*.py)",
                                 "fromJSON(toJSON([git.ref]))[0]",
                                 "case(git.branch, git.ref, 'a')"}) {
    CAPTURE(expression);
    CHECK_THAT(InScript(expression).Errors(), Has("pass it through env"));
  }
  // The mark is on everything inside the JSON, so it outlasts a matrix.
  CHECK_THAT(Fixture(R"(params: {p: {default: '[{"name": "n", "in": {"x": "y"}}]'}}
jobs: {a: {matrix: {m: "${{ fromJSON(params.p) }}"}, run: "${{ matrix.m.in.x }}"}})")
                 .Errors(),
             Has("a free-text parameter"));
  CHECK_THAT(Rich("    run: x\n    finally: ${{ git.ref }}").Errors(), Has("through env"));
  for (const auto& [expression, value] : Cases{
           {"git.tag && 'release' || 'dev'", "dev"},
           {"needs.up.outputs.ok && 'yes' || 'no'", "yes"},
           {"startsWith(params.text, 'h')", "true"},
           {"params.pick", "x"},
           {R"(fromJSON('{"fix/a": "ours"}')[git.branch])", "ours"},
           {"needs.up.outputs.version >= 1.1", "true"},
           {"case(git.tag, 'release', 'dev')", "dev"},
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
