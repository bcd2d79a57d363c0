// An imported step or job must not run where the original would not.

#include "tests/client/import/fixture.h"

namespace buildml::importer {
namespace {

// For each cell, "y" if it runs and "-" if it is skipped.
std::string Marks(const Imported& imported, const pipeline::Submission& submission = {}) {
  std::string marks;
  const int cells = static_cast<int>(imported.Cells().size());
  for (int cell = 0; cell < cells; ++cell) marks += imported.Job(cell, submission) ? "y" : "-";
  return marks;
}

// Whether a job with this condition runs: by hand with the defaults, by hand with other inputs, and
// on a push of a branch.
std::string WhereItRuns(const std::string& condition) {
  const Imported imported(absl::StrCat(R"yaml(on:
  push:
  workflow_dispatch:
    inputs: {flag: {type: boolean}, n: {type: number}, word: {default: "false"}}
jobs: {a: {runs-on: ubuntu-latest, steps: [{run: a}], if: ")yaml",
                                       condition, "\"}}"));
  return absl::StrCat(Marks(imported),
                      Marks(imported, {.params = {{"flag", "true"}, {"n", "2"}, {"word", "True"}}}),
                      Marks(imported, {.git = {.branch = "main"}, .event = {.name = "push"}}));
}

TEST_CASE("Values of different types compare as on GitHub") {
  CHECK(WhereItRuns("inputs.flag == true") == "-y-");
  CHECK(WhereItRuns("false == inputs.flag") == "y-y");
  CHECK(WhereItRuns("inputs.flag == 'true'") == "---");
  CHECK(WhereItRuns("inputs.flag != 'false'") == "yyy");
  CHECK(WhereItRuns("inputs.flag != ''") == "-y-");
  CHECK(WhereItRuns("github.event.inputs.flag == 'true'") == "-y-");
  CHECK(WhereItRuns("github.event.inputs.flag == 'false'") == "y--");
  CHECK(WhereItRuns("github.event.inputs.flag") == "yy-");
  CHECK(WhereItRuns("inputs.n") == "-y-");
  CHECK(WhereItRuns("inputs.word == 'true'") == "-y-");
  CHECK(WhereItRuns("inputs.word == true") == "---");
  CHECK(WhereItRuns("inputs.word == false") == "--y");
  CHECK(WhereItRuns("github.event.release.prerelease != false") == "---");
  CHECK(WhereItRuns("github.event_name == 'create'") == "---");
  CHECK(WhereItRuns("github.event.merge_group.head_ref") == "---");
}

TEST_CASE("An input that is a boolean by hand and text in a call compares as either") {
  const Imported imported(R"yaml(on:
  workflow_dispatch: {inputs: {dry: {type: boolean}}}
  workflow_call: {inputs: {dry: {type: string}}}
jobs:
  a: {runs-on: ubuntu-latest, if: inputs.dry != true, steps: [{run: a}]}
  b: {runs-on: ubuntu-latest, if: inputs.dry == false, steps: [{run: a}]}
)yaml");
  CHECK(Marks(imported, {.params = {{"dry", "true"}}}) == "--");
  CHECK(Marks(imported, {.params = {{"dry", "false"}}}) == "yy");
}

TEST_CASE("A comparison that may surprise is noted, and one with a secret is made in full") {
  const Imported imported(R"yaml(jobs:
  a:
    runs-on: ubuntu-latest
    steps:
      - {id: s, run: 'echo "::set-output name=new::$X"'}
      - {run: a, if: steps.s.outputs.new == true}
      - {run: a, if: "!contains(github.ref, 'RC')"}
      - {run: a, if: env.MODE == 'live', env: {MODE: "${{ secrets.MODE }}"}}
)yaml");
  const Lines notes = imported.Found(Finding::Kind::kNote);
  REQUIRE(notes.size() == 2);
  CHECK(Lacks(notes[0], "6: steps.s.outputs.new == true compares a boolean with text").empty());
  CHECK(Lacks(notes[1], "7: the comparison with \"RC\" heeds case").empty());
  CHECK(Lacks(imported.text, "secrets.MODE == 'live' && 'true'").empty());
  CHECK(Lacks(imported.text, "echo >>\"$GITHUB_OUTPUT\" \"new=$X\"").empty());
  CHECK(imported.Todos().empty());
}

TEST_CASE("A job that is left out passes on its condition and its approval") {
  const Imported imported(R"yaml(jobs:
  win: {runs-on: windows-latest, if: github.ref_name == 'main', environment: live, steps: [{run: a}]}
  mac: {runs-on: macos-15, needs: win, steps: [{run: a}]}
  upload: {runs-on: ubuntu-latest, needs: mac, steps: [{run: a}]}
  report: {runs-on: ubuntu-latest, needs: mac, if: "github.ref_name == 'fix'", steps: [{run: a}]}
)yaml");
  CHECK(Marks(imported, {.git = {.branch = "main"}}) == "y-");
  CHECK(Marks(imported, {.git = {.branch = "fix"}}) == "--");
  CHECK(Lacks(imported.text, "approval: true").empty());
}

TEST_CASE("Nothing gets past a job's condition that has no translation") {
  const Imported imported(
      R"yaml(jobs:
  a:
    runs-on: ubuntu-latest
    if: github.ref_protected
    continue-on-error: true
    steps: [{run: a, if: "!cancelled()"}]
  b:
    runs-on: ubuntu-latest
    needs: a
    if: always() && needs.a.result != 'skipped'
    steps: [{run: b}]
  c: {uses: ./called.yml, if: always(), with: {unknown: 1}}
)yaml",
      {{"called.yml", "jobs: {x: {runs-on: ubuntu-latest, steps: [{run: x}]}}"}});
  CHECK(Lacks(imported.text, "if: steps._todo.outcome == 'success' && !cancelled()").empty());
  CHECK(Lacks(imported.text, "if: needs.c-todo.result == 'success' && always()").empty());
  CHECK_FALSE(imported.Graph().cells()[0].allow_failure);
  CHECK(imported.Todos().size() == 3);
}

TEST_CASE("A job that buildml refuses keeps its condition, unless that is refused too") {
  const Imported imported(R"yaml(jobs:
  a: {runs-on: ubuntu-latest, if: github.head_ref, container: "no image", steps: [{run: a}]}
  b:
    runs-on: ubuntu-latest
    if: matrix.n == 2
    strategy: {matrix: {n: [1, 2]}}
    container: "no image"
    steps: [{run: a}]
)yaml");
  CHECK(Marks(imported) == "-y");
}

TEST_CASE("A composite action stops at a failure, and is skipped as a whole") {
  const Imported imported(
      R"yaml(jobs:
  a: {runs-on: ubuntu-latest, steps: [{uses: ./two, if: always()}]}
  b: {runs-on: ubuntu-latest, steps: [{uses: ./two, continue-on-error: true}]}
)yaml",
      {{"two/action.yml",
        "runs: {using: composite, steps: [{run: a}, {run: b}, {run: c, if: always()}]}"}});
  CHECK(Lacks(imported.text, "if: always() && steps.part.outcome != 'failure'\n").empty());
  CHECK(Lacks(imported.text, "== 'success' && steps.part.outcome != 'failure'\n").empty());
  CHECK(Lacks(imported.text, "if: steps.action.outcome == 'success' && always()\n").empty());
}

TEST_CASE("A job that uploads by itself asks first in a run that is started by hand") {
  const auto approval = [](const std::string& step) {
    const std::string text =
        Imported(absl::StrCat("jobs: {a: {runs-on: ubuntu-latest, steps: [{run: a}, ", step, "]}}"),
                 {{"send.sh", "docker push a"}})
            .text;
    const size_t start = text.find("approval: ");
    return start == std::string::npos ? "" : text.substr(start, text.find('\n', start) - start);
  };
  const std::string by_hand = "approval: ${{ event.name == 'manual' }}";
  CHECK(approval("{run: python -m twine upload dist/*}") == by_hand);
  CHECK(approval("{run: sh send.sh}") == by_hand);
  CHECK(approval("{run: 'aws s3 cp a.whl s3://b/'}") == by_hand);
  CHECK(approval("{uses: pypa/gh-action-pypi-publish@v1, if: env.GO}") == by_hand);
  CHECK(approval("{uses: docker/build-push-action@v6, with: {push: true}}") == by_hand);
  CHECK(Lacks(approval("{run: uv publish, if: \"startsWith(github.ref, 'refs/tags/')\"}"),
              "'manual' && startsWith(git.ref, 'refs/tags/')")
            .empty());
  CHECK(approval("{uses: docker/build-push-action@v6, with: {push: false}}").empty());
  CHECK(approval("{run: 'aws s3 cp s3://b/a.whl .'}").empty());
  CHECK(approval("{run: twine check dist/*}").empty());
  CHECK(Lacks(Imported("steps: [{command: docker push a}]").text, by_hand).empty());
}

TEST_CASE("A Buildkite step that runs after failures does not run past a block") {
  const Imported imported(R"yaml(steps:
  - {block: Go, key: go}
  - {command: test}
  - {wait: ~, continue_on_failure: true}
  - {command: upload}
)yaml");
  CHECK(Lacks(imported.text, "!cancelled() && needs.go.result == 'success'").empty());
}

TEST_CASE("Maps that include adds to an axis get names, and an array's lines are not commands") {
  const Imported imported(R"yaml(jobs:
  a:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        v: [{torch: a}]
        include: [{v: {torch: b}}, {v: {torch: b, abi: t}}]
    steps:
      - run: |
          flags=(
            ${{ github.head_ref }}
          )
      - {uses: nick-fields/retry@v3, with: {command: a, shell: bash}}
)yaml");
  CHECK(imported.Cells() == Lines{"a[v=a]", "a[v=b]", "a[v=b-t]"});
  CHECK(imported.Todos().empty());
  CHECK_FALSE(absl::StrContains(imported.text, "eval"));
}

}  // namespace
}  // namespace buildml::importer
