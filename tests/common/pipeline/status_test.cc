// Status functions in a job's `if`, optional needs and outputs, and the keys that make jobs take
// turns.

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

using testing::Has;
using testing::Ok;

Fixture After(const std::string& condition) {
  return Fixture(absl::StrCat(R"(jobs:
  base: {run: x}
  build: {needs: base, matrix: {n: [1, 2]}, run: x}
  last:
    needs: build
    image: i
    env: {RESULT: "${{ needs.build.result }}"}
    run: x
    if: ")",
                              condition, "\"\n"));
}

TEST_CASE("the status functions see every job before a job, and a result sums up its cells") {
  struct Case {
    Names results;  // Of base and of build's two cells.
    std::string result;
    std::string holds;
  };
  for (const Case& test : std::vector<Case>{
           {{"success", "success", "success"}, "success", "success()"},
           {{"success", "cancelled", "failure"}, "failure", "failure()"},
           {{"failure", "skipped", "skipped"}, "skipped", "failure()"},
           {{"success", "cancelled", "success"}, "cancelled", ""},
           {{"success", "success", "skipped"}, "success", ""},
       }) {
    for (const std::string condition : {"always()", "success()", "failure()", "cancelled()"}) {
      CAPTURE(test.results, condition);
      Fixture fixture = After(condition);
      fixture.ended = {{"base", {test.results[0]}},
                       {"build[n=1]", {test.results[1]}},
                       {"build[n=2]", {test.results[2]}}};
      if (condition == "success()" && test.results[2] == "skipped" && test.holds.empty()) continue;
      const std::optional<Job> job = Ok(fixture.Bind("last"));
      CHECK(job.has_value() == (condition == "always()" || condition == test.holds));
      if (!job) continue;
      CHECK(job->env.at("RESULT") == test.result);
      CHECK_FALSE(job->cache);
    }
  }
}

TEST_CASE("a skip holds back a job with success() as it does one without") {
  const auto bind = [](const std::string& condition) {
    Fixture fixture = After(condition);
    fixture.ended = {
        {"base", {"success"}}, {"build[n=1]", {"success"}}, {"build[n=2]", {"skipped"}}};
    return fixture.Bind("last");
  };
  for (const char* condition : {"success()", "success() || failure()"}) {
    CHECK(bind(condition).status() ==
          SkippedBecause("it comes after build[n=2], which was skipped"));
  }
  CHECK_FALSE(Ok(bind("success() && needs.build.outputs.go")).has_value());
  CHECK(Ok(bind("success() || needs.build.result == 'success'")).has_value());
}

TEST_CASE("failure() sees a matrix that could not be computed, through matrix.from") {
  Fixture fixture(R"(jobs:
  pick: {run: x}
  build: {needs: pick, matrix: {n: '${{ fromJSON(needs.pick.outputs.n) }}'}, run: x}
  docs: {matrix: {from: build}, run: x}
  alert: {needs: docs, if: failure(), run: x})");
  fixture.ended = {{"pick", {"success"}}, {"build", {"failure"}}, {"docs", {"skipped"}}};
  CHECK(Ok(fixture.Bind("alert")).has_value());
  fixture.ended["build"] = {"skipped"};
  CHECK_FALSE(Ok(fixture.Bind("alert")).has_value());
  fixture.ended["pick"] = {"failure"};
  CHECK(Ok(fixture.Bind("alert")).has_value());
}

TEST_CASE("a failure under allow_failure counts as success") {
  Fixture fixture = After("success() && !failure()");
  fixture.ended = {{"build[n=1]", {"success"}},
                   {"build[n=2]", {.result = "failure", .allowed_failure = true}}};
  CHECK(fixture.JobNamed("last").env.at("RESULT") == "failure");
}

TEST_CASE("a job outlives a cancel only if its condition can be true then") {
  for (const auto& [condition, outlives] : std::vector<std::pair<std::string, bool>>{
           {"always()", true},
           {"failure() || cancelled()", true},
           {"cancelled() && failure()", true},
           {"needs.build.result != 'skipped' && always()", true},
           {"!success()", true},
           {"failure()", false},
           {"success() || failure()", false},
           {"always() && !cancelled()", false},
           {"needs.build.result == 'success' && !cancelled()", false},
           {"git.tag", false},
       }) {
    CAPTURE(condition);
    CHECK(After(condition).CellNamed("last").outlives_cancel == outlives);
  }
  CHECK_FALSE(Fixture("jobs: {a: {run: x}, b: {needs: a, if: always(), publish: {index: n}}}")
                  .CellNamed("b")
                  .outlives_cancel);
}

TEST_CASE("a caller's status functions are about its needs, and a called job's about its own") {
  const auto calling = [](const std::string& condition) {
    Fixture fixture(absl::StrCat("jobs: {build: {run: x}, after: {needs: call, run: x},\n",
                                 "call: {needs: build, uses: ./c.yml, if: ", condition, "}}"));
    fixture.With("c.yml", R"(jobs:
  one: {image: i, run: x}
  two: {needs: one, run: x}
  alert: {needs: two, if: failure(), run: x})");
    return fixture;
  };
  Fixture always = calling("always()");
  always.ended = {{"build", {"failure"}}, {"call/one", {"success"}}, {"call/two", {"success"}}};
  CHECK_FALSE(always.JobNamed("call/one").cache);
  CHECK(always.CellNamed("call/two").outlives_cancel);
  CHECK(Ok(always.Bind("call/two")).has_value());
  CHECK_FALSE(Ok(always.Bind("call/alert")).has_value());
  always.ended["call/one"] = {"failure"};
  always.ended["call/two"] = {"skipped"};
  CHECK(always.Bind("call/two").status() ==
        SkippedBecause("it comes after call/one, which failed"));
  CHECK(Ok(always.Bind("call/alert")).has_value());

  Fixture plain = calling("true");
  plain.ended = {{"build", {"failure"}}, {"call/one", {"skipped"}}, {"call/two", {"skipped"}}};
  CHECK(IsSkip(plain.Bind("call/alert").status()));
  // The alert is skipped in every green run, and does not take the caller's dependents with it.
  CHECK(plain.CellNamed("after").optional_needs == std::vector<int>{3});
}

TEST_CASE("a cell that pairs with no cell of an optional need does without it") {
  const auto with_need = [](const std::string& need) {
    return Fixture(absl::StrCat(R"(jobs:
  rocm: {matrix: {arch: [x64], v: [6, 7]}, run: x}
  wheel:
    matrix: {arch: [x64, arm]}
    env: {ROCM: "${{ needs.rocm.result }}/${{ needs.rocm.outputs.v }}"}
    run: x
    needs: )",
                                need));
  };
  const Fixture optional = with_need("{job: rocm, optional: true}");
  CHECK(optional.Errors().empty());
  CHECK(optional.CellNamed("wheel[arch=x64]").optional_needs == std::vector<int>{0, 1});
  CHECK(optional.NeedsOf("wheel[arch=arm]").empty());
  CHECK(optional.JobNamed("wheel[arch=arm]").env.at("ROCM") == "skipped/");
  CHECK(with_need("{job: rocm, pair: false}").NeedsOf("wheel[arch=arm]").size() == 2);
  CHECK_THAT(with_need("rocm").Errors(), Has("write {job: rocm, optional: true}"));
}

TEST_CASE("a release that can run in spite of a skipped job keeps its place in its group") {
  const Graph graph = Ok(Fixture(R"(jobs:
  off: {if: false, run: x}
  a: {needs: off, publish: {index: n}}
  b: {needs: {job: off, optional: true}, publish: {index: n}}
  c: {needs: off, if: always(), publish: {index: n}})")
                             .Load());
  CHECK(graph.Destinations() == Names{"", "", "index:n", "index:n"});
}

TEST_CASE("only failure() releases after a failure, whatever ran in between") {
  const std::string release = GENERATE("publish: {index: n}", "mirror: {from: a:1, to: b:1}");
  const auto bind = [&release](const std::string& condition, const std::string& result) {
    Fixture fixture(
        absl::StrCat("jobs: {build: {run: x}, all: {needs: build, if: always(), run: x},",
                     "out: {needs: all, if: '", condition, "', ", release, "}}"));
    fixture.ended = {{"build", {result}}, {"all", {"success"}}};
    return fixture.Bind("out");
  };
  CHECK(Ok(bind("always()", "skipped")).has_value());
  CHECK(Ok(bind("failure()", "failure")).has_value());
  CHECK(IsSkip(bind("always()", "failure").status()));
  CHECK(IsSkip(bind("!cancelled()", "failure").status()));
  CHECK(IsSkip(bind("!failure()", "cancelled").status()));
}

TEST_CASE("no status function releases past an approval that was not given") {
  const std::string release = GENERATE("publish: {index: n}", "mirror: {from: a:1, to: b:1}");
  const auto bind = [&release](const std::string& keys, const Upstream& asked,
                               const std::string& need = "ask") {
    Fixture fixture(absl::StrCat("jobs: {ask: {approval: true", keys, "}, out: {needs: ", need,
                                 ", if: 'always() || failure()', ", release, "}}"));
    fixture.ended = {{"ask", asked}};
    return fixture.Bind("out");
  };
  const absl::Status withheld = SkippedBecause("it comes after ask, which was not approved");
  CHECK(bind(", run: x", {.result = "failure", .rejected = true}).status() == withheld);
  CHECK(bind("", {"skipped"}).status() == withheld);
  CHECK(bind("", {"failure"}).status() == withheld);
  CHECK(Ok(bind("", {"success"})).has_value());
  CHECK(Ok(bind(", if: false", {"skipped"})).has_value());
  CHECK(Ok(bind("", {"skipped"}, "{job: ask, optional: true}")).has_value());
}

TEST_CASE("an output is optional unless it is also listed as required") {
  const Job job =
      Fixture::OfJob("run: x, outputs: [a, {path: [a, b, '!b/c'], optional: true}, {path: d}]")
          .JobNamed("a");
  CHECK(job.outputs == Names{"a", "a", "b", "!b/c", "d"});
  CHECK(job.optional_outputs == std::set<std::string>{"b"});
}

TEST_CASE("max_parallel covers called jobs, and a job's concurrency can differ by cell") {
  Fixture fixture("jobs: {call: {matrix: {n: [1, 2]}, max_parallel: 3, uses: ./c.yml}}");
  fixture.With("c.yml", R"(jobs:
  a: {run: x, max_parallel: 2}
  b:
    matrix: {lab: [x, y]}
    concurrency: {group: "${{ matrix.lab == 'x' && git.branch || null }}", cancel_in_progress: true}
    run: x)");
  CHECK(fixture.CellNamed("call[n=1]/a").max_parallel == 2);
  const Cell cell = fixture.CellNamed("call[n=2]/b[lab=x]");
  CHECK(cell.max_parallel == 3);
  CHECK(cell.concurrency.value_or(Concurrency()).group == "fix/a");
  CHECK(cell.concurrency.value_or(Concurrency()).cancel_in_progress);
  CHECK_FALSE(fixture.CellNamed("call[n=2]/b[lab=y]").concurrency.has_value());
}

TEST_CASE("mistakes in these keys are named") {
  for (const auto& [keys, error] : std::vector<std::pair<std::string, std::string>>{
           {"run: '${{ failure() }}'", "only for the \"if\" of a job or a step"},
           {"run: x, max_parallel: 0", "max_parallel: expected a whole number from 1"},
           {"run: x, concurrency: '${{ run.id }}'", "not available in concurrency"},
           {"run: x, concurrency: {cancel_in_progress: true}", "\"group\" is required"},
           {"run: x, outputs: [{optional: true}]", "\"path\" is required"},
           {"run: x, outputs: [{path: ../a, optional: true}]", "outputs: "},
           {"mirror: {from: a:1, to: b:1}, max_parallel: 2", "cannot be beside \"mirror\""},
       }) {
    CAPTURE(keys);
    CHECK_THAT(Fixture::OfJob(keys).Errors(), Has(error));
  }
}

}  // namespace
}  // namespace buildml::pipeline
