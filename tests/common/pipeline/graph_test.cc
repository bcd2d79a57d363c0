// Matrices, needs, calls, and naming the cells that they make.

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/pipeline/diagnostics.h"
#include "common/pipeline/selector.h"
#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;
using Cases = std::vector<std::pair<std::string, std::string>>;

// "[0, 1, 2]"
std::string Numbers(int count) {
  std::string list = "[0";
  for (int i = 1; i < count; ++i) absl::StrAppend(&list, ", ", i);
  return list + "]";
}

Fixture OfMatrix(const std::string& matrix) { return Fixture::OfJob("run: x, matrix: " + matrix); }

constexpr const char* kWheels = R"(jobs:
  pack: {needs: [test], matrix: {from: build, axes: [gpu]}, run: x}
  build:
    matrix:
      py: [3.10, 3.12]
      gpu: [{name: cpu}, {name: cu, device: {kind: cuda}}]
    fail_fast: true
    run: x
  test:
    needs: [{job: build, files: ["dist/*"]}]
    matrix: {from: build, exclude: [{py: 3.10, gpu: cpu}]}
    runs_on: {accelerator: "${{ matrix.gpu.device }}"}
    allow_failure: ${{ matrix.py == 3.10 }}
    run: x
  all: {needs: pack, run: x, env: {V: "${{ needs.pack.outputs.v }}"}}
)";

TEST_CASE("a matrix value that only excluded cells had is null, and no misspelling") {
  const auto reading = [](const std::string& member, const std::string& axes) {
    return Fixture(absl::StrCat(R"(jobs:
  a:
    matrix: {kind: [{name: cpu}, {name: cuda, gpu: sm_90}], exclude: [{kind: cuda}]}
    run: echo ${{ matrix.kind.gpu }}
  b:
    matrix: {from: a)",
                                axes, "}\n    run: echo <${{ matrix.kind.", member, " }}>\n"));
  };
  for (const char* axes : {"", ", axes: [kind]"}) {
    CHECK(reading("gpu", axes).Errors().empty());
    CHECK_THAT(reading("gpus", axes).Errors(), Has(R"(did you mean "gpu"?)"));
  }
}

TEST_CASE("a cell needs the cells that agree with it on the axes they share") {
  const Fixture fixture(kWheels);
  CHECK(fixture.CellNames() ==
        Names{"build[py=3.10,gpu=cpu]", "build[py=3.10,gpu=cu]", "build[py=3.12,gpu=cpu]",
              "build[py=3.12,gpu=cu]", "test[py=3.10,gpu=cu]", "test[py=3.12,gpu=cpu]",
              "test[py=3.12,gpu=cu]", "pack[gpu=cpu]", "pack[gpu=cu]", "all"});
  CHECK(Ok(fixture.Validate()) == fixture.CellNames());
  CHECK(fixture.NeedsOf("test[py=3.12,gpu=cpu]") == Names{"build[py=3.12,gpu=cpu]"});
  CHECK(fixture.NeedsOf("pack[gpu=cu]") == Names{"test[py=3.10,gpu=cu]", "test[py=3.12,gpu=cu]"});
  CHECK(fixture.NeedsOf("all") == Names{"pack[gpu=cpu]", "pack[gpu=cu]"});

  const std::vector<Cell> cells = Ok(fixture.Load()).cells();
  CHECK((cells[0].fail_fast && !cells[4].fail_fast));
  CHECK((cells[0].group == cells[3].group && cells[3].group != cells[4].group));
  CHECK((cells[4].allow_failure && !cells[5].allow_failure));

  const Job test = fixture.JobNamed("test[py=3.12,gpu=cu]");
  CHECK(test.runs_on.accelerator.has_value());
  REQUIRE(test.inputs.size() == 1);
  CHECK(test.inputs[0].cell == 3);
  CHECK(test.inputs[0].folder == "build");
  CHECK(test.inputs[0].files == Names{"dist/*"});
  CHECK_FALSE(fixture.JobNamed("test[py=3.12,gpu=cpu]").runs_on.accelerator.has_value());
}

TEST_CASE("cells that a job reads one value from must agree on it") {
  Fixture fixture(kWheels);
  fixture.ended = {{"pack[gpu=cpu]", {"success", {}}}, {"pack[gpu=cu]", {"success", {{"v", "1"}}}}};
  CHECK(fixture.JobNamed("all").env.at("V") == "1");
  fixture.ended["pack[gpu=cpu]"].values["v"] = "2";
  CHECK_THAT(ErrorOf(fixture.Bind("all")), Has(R"("2" in pack[gpu=cpu] but "1" in pack[gpu=cu])"));
}

TEST_CASE("include adds to the cells it matches, and otherwise adds a cell") {
  const Fixture fixture(R"(jobs:
  a:
    run: ${{ matrix.cc }}/${{ matrix.opt }}/${{ matrix.os.id }}
    matrix:
      py: [1, 2]
      os: [{name: deb, id: 12}, {name: rh, id: 9}]
      exclude: [{py: 1, os: {id: 9}}]
      include:
        - {cc: gcc}
        - {os: rh, cc: clang}
        - {py: 3, os: rh}
        - {py: 4, opt: O1}
        - {py: 4, opt: O2}
  b: {needs: a, matrix: {os: [deb]}, run: x}
)");
  CHECK(fixture.CellNames() == Names{"a[py=1,os=deb]", "a[py=2,os=deb]", "a[py=2,os=rh]",
                                     "a[py=3,os=rh]", "a[py=4,opt=O1]", "a[py=4,opt=O2]",
                                     "b[os=deb]"});
  CHECK(fixture.JobNamed("a[py=1,os=deb]").script == "gcc//12");
  CHECK(fixture.JobNamed("a[py=2,os=rh]").script == "clang//9");
  CHECK(fixture.JobNamed("a[py=3,os=rh]").script == "//9");
  CHECK(fixture.JobNamed("a[py=4,opt=O2]").script == "/O2/");
  CHECK(fixture.CellNamed("b[os=deb]").needs == std::vector{0, 1, 4, 5});
  CHECK(OfMatrix("{include: [{name: n, x: 1}, {x: 2, y: 3}]}").CellNames() ==
        Names{"a[name=n]", "a[x=2,y=3]"});
}

TEST_CASE("a cell's name is printable, short and easy to take apart") {
  const std::string long_value(200, 'v');
  const Names names =
      OfMatrix(R"({x: ["a\nb", "c]/d", null, )" + long_value + "1, " + long_value + "2]}")
          .CellNames();
  CHECK(Names(names.begin(), names.begin() + 3) == Names{"a[x=a\\x0ab]", "a[x=c)/d]", "a[x=null]"});
  CHECK(names[3].size() < 100);
  for (const std::string& name : names) CHECK(PlainName(name) == "a");
}

TEST_CASE("a wrong matrix is one error") {
  const std::string thousand = Numbers(1000);
  for (const auto& [matrix, error] : Cases{
           {"{}", "it has 0 cells"},
           {"{x: [1], y: []}", "has 0 cells"},
           {"{x: [1, 2], y: [3], exclude: [{y: 3}]}", "removes all 2"},
           {absl::StrCat("{x: ", thousand, ", y: ", thousand, ", z: ", thousand, "}"),
            "1000000000 cells, over the limit of 10000"},
           {absl::StrCat("{x: ", thousand, ", y: ", Numbers(12), ", exclude: [{y: 0}]}"),
            "11000 cells"},
           {"[1]", "expected a map of axes"},
           {"{x: 1}", "expected a list"},
           {"{x: [1, 1]}", "two cells are both [x=1]"},
           {"{x: [{id: 1}]}", R"(needs a "name")"},
           {"{x: [1], exlcude: [{x: 1}]}", R"(did you mean "exclude"?)"},
           {"{python: [1], exclude: [{pyhton: 1}]}", R"(did you mean "python"?)"},
           {"{x: [1], axes: [x]}", R"(it goes with "from")"},
           {"{from: nobody}", R"(unknown job "nobody")"},
           {"{from: a}", "cycle"},
       }) {
    CAPTURE(matrix.substr(0, 80));
    CHECK_THAT(OfMatrix(matrix).Errors(), Has(error) && !Has("\n"));
  }
}

TEST_CASE("wrong links between jobs are errors") {
  for (const auto& [jobs, error] : Cases{
           {"b: {run: x, needs: c}, c: {run: x, needs: [a, b]}", "cycle: b -> c -> b"},
           {"b: {run: x, needs: [a, a]}", "listed twice"},
           {"b: {run: x, needs: [{job: a, files: ../x}]}", "needs.files"},
           {"b: {run: x, needs: a, matrix: {py: [3]}}", R"(b[py=3] needs "a", but no cell)"},
           {"b: {run: x, matrix: {from: a, axes: [yp]}}", R"(did you mean "py"?)"},
           {"b: {run: x, matrix: {from: a, os: [1]}}", "cannot be beside an axis"},
           {"b: {run: x}, c: {run: x, matrix: {from: b}}", "that job has no matrix"},
           {"b: {run: '${{ matrix.py }}'}", "this job has no matrix"},
           {"b/c: {run: x}", "not a usable name"},
       }) {
    CAPTURE(jobs);
    CHECK_THAT(Fixture("jobs: {a: {run: x, matrix: {py: [1, 2]}}, " + jobs + "}").Errors(),
               Has(error) && !Has("\n"));
  }
}

TEST_CASE("a cell that `if` leaves out need not make sense") {
  const Fixture fixture = Fixture::OfJob(
      "run: x, matrix: {size: [1G, none]}, if: matrix.size != 'none', "
      "runs_on: {disk: '${{ matrix.size }}'}");
  CHECK(fixture.Errors().empty());
  CHECK_FALSE(Ok(fixture.Bind("a[size=none]")).has_value());
}

TEST_CASE("a run can be as large as the limits, and no larger") {
  const auto two_jobs = [](const std::string& second) {
    return Fixture(absl::StrCat("jobs:\n  a: {run: x, matrix: {x: ", Numbers(100),
                                ", y: ", Numbers(50),
                                "}}\n  b: {run: x, needs: a, matrix: ", second, "}\n"));
  };
  Fixture paired = two_jobs("{from: a}");
  CHECK(paired.CellNamed("b[x=99,y=49]").needs == std::vector{4999});
  paired.limits.jobs = 9999;
  CHECK_THAT(ErrorOf(paired.Load()), Has("brings the run to 10000 jobs, over the limit of 9999"));
  CHECK_THAT(ErrorOf(two_jobs("{z: " + Numbers(500) + "}").Load()), Has("limit of 2000000 needs"));

  std::string chain = "jobs:\n  j10000: {run: x}\n";
  for (int i = 1; i < 10000; ++i) {
    absl::StrAppend(&chain, "  j", i, ": {run: x, needs: j", i + 1, "}\n");
  }
  CHECK(Fixture(chain).CellNamed("j1").needs == std::vector{9998});

  const std::string heavy = "run: " + std::string(500000, 'x') + ", matrix: {x: " + Numbers(1000);
  CHECK_THAT(ErrorOf(Fixture::OfJob(heavy + "}").Load()), Has("more than 256 MiB"));
}

TEST_CASE("a long name under matrix counts as work for every cell that it is sought in") {
  std::string name = "matrix.x";
  for (int i = 0; i < 10000; ++i) name += ".y";
  const Fixture fixture =
      Fixture::OfJob(absl::StrCat("matrix: {x: ", Numbers(1000), "}, run: '${{ ", name, " }}'"));
  CHECK_THAT(fixture.Errors(), Has("more than 256 MiB"));
}

TEST_CASE("one mistake that is made again and again runs out of suggestions") {
  const std::string word(1000, 'w');
  Diagnostics diagnostics;
  CHECK_THAT(diagnostics.Suggest("biuld", {"build"}), Has("build"));
  for (int i = 0; i < 1000; ++i) diagnostics.Suggest(word, {word + "s"});
  CHECK(diagnostics.Suggest("biuld", {"build"}).empty());
}

TEST_CASE("a map with many keys has those keys and no others") {
  std::string map = "{name: n";
  for (int i = 500; i > 0; --i) absl::StrAppend(&map, ", k", i, ": ", i);
  const auto reading = [&map](const std::string& expression) {
    return Fixture::OfJob(
        absl::StrCat("matrix: {m: [", map, "}]}, run: \"${{ ", expression, " }}\""));
  };
  CHECK(reading("matrix.m.k1").JobNamed("a[m=n]").script == "1");
  CHECK(reading("matrix.m.k500").JobNamed("a[m=n]").script == "500");
  CHECK(reading("matrix.m == matrix.m").JobNamed("a[m=n]").script == "true");
  for (const std::string& absent : Names{"a", "k501", "z"}) {
    CHECK_THAT(reading("matrix.m." + absent).Errors(), Has("matrix.m has no"));
  }
}

Fixture Calling(const std::string& caller_keys) {
  Fixture fixture(absl::StrCat(R"(env: {OUTER: 1}
jobs:
  first: {run: x}
  call: {uses: ./ci/lib.yml, needs: first, )",
                               caller_keys, R"(}
  last: {needs: call, run: x, env: {GOT: "${{ needs.call.outputs.made }}"}}
)"));
  fixture.With("ci/lib.yml", R"(params: {word: {}, cc: {default: gcc}}
jobs:
  make:
    matrix: {cc: ["${{ params.cc }}"]}
    run: ${{ params.cc }}
    env: {WORD: "${{ params.word }}"}
  inner: {uses: ../leaf.yml, needs: make, with: {word: "${{ params.word }}!"}}
returns: {made: "${{ needs.make.outputs.file }}+${{ needs.inner.outputs.echo }}"}
)");
  fixture.With("leaf.yml", R"(params: {word: {}}
jobs: {leaf: {run: x}}
returns: {echo: "${{ params.word }}"}
)");
  return fixture;
}

TEST_CASE("a call's jobs join the run, with arguments and results bound late") {
  Fixture fixture = Calling("with: {word: '${{ needs.first.outputs.w }}'}");
  fixture.ended = {{"first", {"success", {{"w", "hey"}}}},
                   {"call/make[cc=gcc]", {"success", {{"file", "a.so"}}}}};
  CHECK(fixture.CellNames() == Names{"first", "call/make[cc=gcc]", "call/inner/leaf", "last"});
  CHECK(fixture.NeedsOf("call/inner/leaf") == Names{"first", "call/make[cc=gcc]"});
  CHECK(fixture.NeedsOf("last") == Names{"call/make[cc=gcc]", "call/inner/leaf"});
  CHECK(fixture.JobNamed("call/make[cc=gcc]").env == Texts{{"WORD", "hey"}});
  CHECK(fixture.JobNamed("last").env.at("GOT") == "a.so+hey!");

  const auto inputs = [&fixture](const std::string& name) {
    Names found;
    for (const Input& input : fixture.JobNamed(name).inputs) {
      found.push_back(absl::StrCat(input.folder, input.cell));
    }
    return found;
  };
  CHECK(inputs("call/inner/leaf") == Names{"make1", "first0"});
  CHECK(inputs("last") == Names{"call1", "call2"});
}

TEST_CASE("a caller's matrix, condition and flags cover the jobs it calls") {
  const Fixture fixture = Calling(
      "matrix: {w: [a, null]}, if: matrix.w, with: {word: '${{ matrix.w }}', cc: clang}, "
      "fail_fast: true, allow_failure: true");
  const Cell make = fixture.CellNamed("call[w=a]/make[cc=clang]");
  CHECK((make.fail_fast && make.allow_failure));
  CHECK(make.group == fixture.CellNamed("call[w=null]/inner/leaf").group);
  CHECK(fixture.JobNamed(make.name).script == "clang");
  CHECK_FALSE(Ok(fixture.Bind("call[w=null]/inner/leaf")).has_value());
}

TEST_CASE("a wrong call is an error") {
  for (const auto& [keys, error] : Cases{
           {"with: {}", R"(parameter "word" has no default)"},
           {"with: {word: a, ccc: b}", R"(did you mean "cc"?)"},
           {"with: {word: a}, image: i", R"("image" cannot be beside "uses")"},
           {"with: {word: a, cc: '${{ git.tag }}'}", R"(ci/lib.yml:6:10: "params.cc" holds a ref)"},
           {"with: {word: a, cc: '${{ run.id }}'}", "known only during the run"},
       }) {
    CAPTURE(keys);
    CHECK_THAT(Calling(keys).Errors(), Has(error) && !Has("\n"));
  }
  for (const auto& [path, error] : Cases{{"./none.yml", R"(3:7: uses: cannot read "none.yml")"},
                                         {"../p.yml", "not a file inside the repository"},
                                         {"org/repo@v1", "not a path from this file"},
                                         {"./b.yml", "cycle: p.yml -> b.yml -> p.yml"}}) {
    CHECK_THAT(Fixture::OfJob("uses: " + path).With("b.yml", "jobs: {b: {uses: ./p.yml}}").Errors(),
               Has(error) && !Has("\n"));
  }
  Fixture fixture("jobs: {a: {uses: ./b.yml}, z: {needs: a, run: '${{ needs.a.outputs.ref }}'}}");
  fixture.With("b.yml", "jobs: {b: {run: x}}\nreturns: {ref: '${{ git.ref }}'}");
  CHECK_THAT(fixture.Errors(), Has("pass it through env"));
  fixture.With("b.yml", "jobs: {b: {run: x}}\nreturns: {reff: x}");
  CHECK_THAT(fixture.Errors(), Has(R"(b.yml has no "ref" under "returns")"));
}

TEST_CASE("calls that double at each level are refused at the limit") {
  Fixture fixture("jobs: {a: {uses: ./0.yml}}");
  for (int i = 0; i < 40; ++i) {
    fixture.With(absl::StrCat(i, ".yml"),
                 absl::StrCat("jobs: {a: {matrix: {x: [1, 2]}, uses: ./", i + 1, ".yml}}"));
  }
  fixture.With("40.yml", "jobs: {a: {run: x}}");
  CHECK_THAT(ErrorOf(fixture.Load()), Has("over the limit of 10000"));
}

TEST_CASE("a reader's own failure keeps its code") {
  const FileReader read = [](const std::string& path) -> absl::StatusOr<std::string> {
    if (path == "p.yml") return "version: 1\njobs: {a: {uses: ./b.yml}}";
    return absl::UnavailableError("down");
  };
  CHECK(Graph::Load("p.yml", read, {}).status() == absl::UnavailableError("down"));
  CHECK(absl::IsNotFound(Validate("p.yml", ReaderOf({}), {}).status()));
}

TEST_CASE("jobs are selected by the strictest rule that matches") {
  const Names names = {"build[py=3.1,gpu=cu128]", "build[py=3.10,gpu=cu128]",
                       "build[py=3.10,gpu=cpu]",  "build-docs",
                       "ci[os=deb]/build",        "ci[os=deb]/lint"};
  for (const auto& [selector, expected] :
       std::vector<std::pair<std::string, std::vector<int>>>{{"build[py=3.10,gpu=cpu]", {2}},
                                                             {"build", {0, 1, 2}},
                                                             {"ci", {4, 5}},
                                                             {"ci/lint", {5}},
                                                             {"ci[os=deb]", {4, 5}},
                                                             {"3.1", {0}},
                                                             {"build[cu128]", {0, 1}},
                                                             {"cu128, py=3.10", {1}},
                                                             {"doc", {3}}}) {
    CAPTURE(selector);
    CHECK(Ok(SelectJobs(names, selector)) == expected);
  }
  CHECK(Ok(SelectJob(names, "lint")) == 5);
  CHECK_THAT(ErrorOf(SelectJob(names, "cu128")), Has("matches 2 jobs: build[py=3.1,gpu=cu128], "));
  CHECK_THAT(ErrorOf(SelectJobs(names, "biuld")), Has(R"(did you mean "build"?)"));
  CHECK(absl::IsNotFound(SelectJobs(names, "").status()));
}

}  // namespace
}  // namespace buildml::pipeline
