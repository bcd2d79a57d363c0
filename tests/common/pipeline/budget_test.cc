// What a small file can ask for: CPU time, and the size of one job.

#include "absl/strings/str_cat.h"
#include "common/base/work_budget.h"
#include "common/pipeline/triggers.h"
#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

std::string Repeated(const std::string& text, int times) {
  std::string out;
  for (int i = 0; i < times; ++i) out += text;
  return out;
}

// An expression for 1 MiB of "a".
std::string MebibyteExpression() {
  std::string text = "'a'";
  for (int i = 0; i < 4; ++i)
    text = absl::StrCat("format('", Repeated("{0}", 32), "', ", text, ")");
  return text;
}

template <typename Work>
std::string RefusalOf(Work work) {
  WorkBudget budget({.limit = absl::Milliseconds(100), .task = "planning"});
  return ErrorOf(budget.Run([] { return false; }, work));
}

TEST_CASE("a slow expression is stopped, and named by its place and its job") {
  const Fixture fixture(absl::StrCat(
      "jobs:\n  quick: {run: x}\n  slow:\n    matrix: {i: [1, 2, 3, 4, 5, 6, 7, 8, 9], "
      "j: [1, 2, 3, 4, 5, 6, 7, 8, 9]}\n    run: echo ${{ digest(replace(",
      MebibyteExpression(), ", 'a', 'b')) }}"));
  CHECK_THAT(RefusalOf([&] { return fixture.Load(); }),
             Has("p.yml:6:15: job \"slow\": planning took over 100ms of CPU time"));
}

TEST_CASE("parsing is stopped, and named by its file") {
  Fixture fixture("jobs: {a: {uses: ./big.yml}}");
  fixture.files["big.yml"] = "[" + Repeated("a,", 2'000'000) + "]";
  fixture.limits.file_size = MiB(4);
  CHECK_THAT(RefusalOf([&] { return fixture.Load(); }), Has("big.yml: parsing: planning took"));
}

TEST_CASE("path filters are stopped") {
  const Triggers triggers =
      Ok(Triggers::Read("p.yml", "on: {push: {paths: [" + Repeated("'**/x*y', ", 500) + "]}}"));
  const Event event = {.ref = "refs/heads/main", .changed_paths = [] {
                         return Event::Paths(std::vector(100'000, std::string("some/file")));
                       }};
  CHECK_THAT(RefusalOf([&]() -> absl::StatusOr<Verdict> { return triggers.Match(event); }),
             Has("matching the changed files with on.push.paths: planning took"));
}

TEST_CASE("a job that its expressions make too large fails alone, and its large key is named") {
  std::string variables;
  for (int i = 0; i < 33; ++i) absl::StrAppend(&variables, "V", i, ": *v, ");
  const Fixture fixture(absl::StrCat(
      "x-v: &v \"${{ ", MebibyteExpression(), " }}\"\njobs:\n", "  a: {run: x, env: {", variables,
      "}}\n", "  b: {steps: [{run: x, env: {", variables, "}}]}\n", "  c: {run: x}"));
  const Graph graph = Ok(fixture.Load());
  CHECK_THAT(ErrorOf(graph.Bind(0, {})),
             Has("p.yml:4:3: job \"a\" comes to more than 32 MiB with its expressions filled in, "
                 "most of it in \"env\""));
  CHECK_THAT(ErrorOf(graph.Bind(1, {})), Has("most of it in \"steps\""));
  CHECK(Ok(graph.Bind(2, {})).has_value());
}

TEST_CASE("one text and a concurrency group have limits") {
  const std::string script = Repeated("${{ " + MebibyteExpression() + " }}", 33);
  CHECK_THAT(ErrorOf(Fixture::OfJob("run: \"" + script + "\"").Load()),
             Has("this text comes to more than 32 MiB"));
  CHECK(Fixture::OfJob("run: x, concurrency: " + std::string(4096, 'g')).Errors().empty());
  CHECK_THAT(Fixture::OfJob("run: x, concurrency: " + std::string(4097, 'g')).Errors(),
             Has("longer than 4096 bytes"));
}

}  // namespace
}  // namespace buildml::pipeline
