#include "common/pipeline/approval.h"

#include <string>
#include <utility>
#include <vector>

#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

using testing::ErrorOf;
using testing::Has;

TEST_CASE("approval goes with every kind of job, and alone makes a gate") {
  for (const std::string kind :
       {"run: x", "bake: {}", "mirror: {from: r.example/a, to: 'r.example/b:1'}"}) {
    CAPTURE(kind);
    const Job job = Fixture::OfJob(kind + ", approval: true").JobNamed("a");
    CHECK(job.approval.has_value());
    CHECK_FALSE(job.is_gate);
  }
  const Job gate = Fixture::OfJob("approval: {by: [al, bo, al], timeout: 24h}").JobNamed("a");
  CHECK(gate.is_gate);
  CHECK_FALSE(gate.on_host);
  REQUIRE(gate.approval.has_value());
  CHECK(gate.approval->by == Names{"al", "bo"});
  CHECK(gate.approval->timeout == absl::Hours(24));
  const Fixture off = Fixture::OfJob("run: x, approval: \"${{ git.branch == 'main' }}\"");
  CHECK_FALSE(off.JobNamed("a").approval.has_value());
}

TEST_CASE("a call with approval has one gate, which all its jobs need") {
  const Fixture fixture =
      Fixture("jobs: {b: {run: x}, c: {needs: [b], uses: ./q.yml, approval: {by: al}}}")
          .With("q.yml", "jobs: {one: {run: x}, approval: {run: x}}");
  CHECK(fixture.CellNames() == Names{"b", "c/.approval", "c/one", "c/approval"});
  CHECK(fixture.NeedsOf("c/.approval") == Names{"b"});
  CHECK(fixture.NeedsOf("c/approval") == Names{"b", "c/.approval"});
  const Job gate = fixture.JobNamed("c/.approval");
  CHECK(gate.is_gate);
  CHECK(gate.approval.value_or(Approval()).by == Names{"al"});
  CHECK_FALSE(fixture.JobNamed("c/one").approval.has_value());
  CHECK(IsCallGateOf("c/.approval", "c/inner/one"));
  CHECK_FALSE(IsCallGateOf("c/.approval", "c2/one"));
  CHECK_FALSE(IsCallGateOf("c/approval", "c/one"));
}

TEST_CASE("an output that is missing cannot switch an approval off, or open it to all") {
  for (const auto& [value, error] : std::vector<std::pair<std::string, std::string>>{
           {"'${{ needs.b.outputs.x }}'", "approval: it comes to null"},
           {"{by: '${{ needs.b.outputs.x }}'}", "names nobody"}}) {
    Fixture fixture("jobs: {b: {run: x}, a: {needs: [b], approval: " + value + "}}");
    fixture.ended["b"] = {.result = "success"};
    CHECK_THAT(ErrorOf(fixture.Bind("a").status()), Has(error));
  }
}

TEST_CASE("a fault in approval says what to write") {
  for (const auto& [keys, error] : std::vector<std::pair<std::string, std::string>>{
           {"run: x, approval: alice", "approval: expected true, false or a map such as"},
           {"run: x, approval: null", "approval: write true or false"},
           {"approval: {by: []}", "names nobody"},
           {"approval: {by: ['a b']}", "cannot name a token"},
           {"approval: {timeout: 0s}", "longer than 0"},
           {"approval: {reviewers: [a]}", R"(write "by")"},
           {"approval: true, timeout: 1h", "to limit the wait"},
           {"approval: true, image: python", R"(needs "run")"},
           {"approval: '${{ params.x }}'", "\"x\""}}) {
    CAPTURE(keys);
    CHECK_THAT(Fixture::OfJob(keys).Errors(), Has(error));
  }
  const Fixture call =
      Fixture::OfJob("uses: ./q.yml, approval: 3").With("q.yml", "jobs: {b: {run: x}}");
  CHECK_THAT(call.Errors(), Has("approval: expected"));
}

}  // namespace
}  // namespace buildml::pipeline
