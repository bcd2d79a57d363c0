#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

using testing::Has;

std::optional<Compile> CompileOf(const std::string& value) {
  return Fixture::OfJob("run: x, compile: " + value).JobNamed("a").compile;
}

TEST_CASE("compile is a boolean or a map") {
  for (const std::string on :
       {"true", "yes", "{}", "{verify: null, hosts: null}", "\"${{ git.branch != 'main' }}\""}) {
    CAPTURE(on);
    const Compile compile = CompileOf(on).value_or(Compile{.hosts = 0});
    CHECK(compile.hosts == 1);
    CHECK(compile.verify_share == 0);
  }
  for (const std::string off : {"false", "off", "null", "\"${{ git.branch == 'main' }}\""}) {
    CAPTURE(off);
    CHECK_FALSE(CompileOf(off).has_value());
  }
  CHECK(CompileOf("{hosts: 4}").value_or(Compile()).hosts == 4);
  CHECK(Fixture::OfJob("bake: {}, compile: true").JobNamed("a").compile.has_value());
}

TEST_CASE("compile.verify takes a share as users write it") {
  for (const auto& [text, share] : std::vector<std::pair<std::string, double>>{
           {"5%", 0.05},
           {"'5 %'", 0.05},
           {"0.5%", 0.005},
           {"100%", 1},
           {"true", 1},
           {"0%", 0},
           {"0", 0},
           {"false", 0},
           {"\"${{ git.tag && '100%' || '25%' }}\"", 0.25}}) {
    CAPTURE(text);
    const Compile compile = CompileOf("{verify: " + text + "}").value_or(Compile{-1});
    CHECK(compile.verify_share == share);
  }
}

TEST_CASE("each cell of a matrix has its own compile") {
  const Fixture fixture =
      Fixture::OfJob("run: x, matrix: {n: [1, 3]}, compile: {hosts: '${{ matrix.n }}'}");
  CHECK(fixture.JobNamed(fixture.CellNames().at(1)).compile.value_or(Compile()).hosts == 3);
}

TEST_CASE("a fault in compile says what to write") {
  for (const auto& [keys, error] : std::vector<std::pair<std::string, std::string>>{
           {"run: x, compile: ccache", "compile: expected true, false or a map such as"},
           {"run: x, compile: [gcc]", "found a list"},
           {"run: x, compile: {verify: 5}",
            R"(compile.verify: "5" needs a percent sign: write 5%)"},
           {"run: x, compile: {verify: 0.05}", "needs a percent sign"},
           {"run: x, compile: {verify: 1}", "needs a percent sign"},
           {"run: x, compile: {verify: 101%}", "from 0% to 100%"},
           {"run: x, compile: {verify: -1%}", "from 0% to 100%"},
           {"run: x, compile: {verify: nan%}", "from 0% to 100%"},
           {"run: x, compile: {verify: '%'}", "from 0% to 100%"},
           {"run: x, compile: {verify: 1.2.3%}", "from 0% to 100%"},
           {"run: x, compile: {hosts: 0}", "compile.hosts: expected a whole number from 1 to 64"},
           {"run: x, compile: {hosts: 65}", "from 1 to 64"},
           {"run: x, compile: {host: 2}", R"("hosts")"},
           {"run: x, verify: 5%", R"(it goes under "compile")"},
           {"publish: {index: a}, compile: true", R"("compile" cannot be beside "publish")"},
           {"mirror: {from: a, to: b}, compile: true", R"("compile" cannot be beside "mirror")"},
           {"uses: ./q.yml, compile: true", R"("compile" cannot be beside "uses")"}}) {
    CAPTURE(keys);
    CHECK_THAT(Fixture::OfJob(keys).Errors(), Has(error));
  }
}

}  // namespace
}  // namespace buildml::pipeline
