#include <string>
#include <utility>
#include <vector>

#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

Bake BakeOf(const std::string& keys) {
  return Fixture::OfJob("bake: {" + keys + "}").JobNamed("a").bake.value_or(Bake());
}

std::string Pinned(char digit) { return "r.example/a@sha256:" + std::string(64, digit); }

TEST_CASE("bake files are read with their variables, and cached by default") {
  const Job job = Fixture::OfJob(R"(bake: {files: [./d/a.hcl, b.json], targets: t,
      vars: {P: "${{ git.parent }}", T: "${{ git.tag }}"}, cache: {ref: r.example/c, mode: min}},
      unkeyed: [P, T])")
                      .JobNamed("a");
  const Bake bake = job.bake.value_or(Bake());
  CHECK(bake.files == Names{"d/a.hcl", "b.json"});
  CHECK(bake.targets == Names{"t"});
  CHECK(bake.vars == Texts{{"P", "beef"}});
  CHECK(bake.cache_ref == "r.example/c");
  CHECK(bake.cache_mode == "min");
  CHECK(job.unkeyed == std::set<std::string>{"P"});
  CHECK(job.cache);
}

TEST_CASE("a plain Dockerfile is found in its context") {
  CHECK(BakeOf("").dockerfile == "Dockerfile");
  CHECK(BakeOf("").context == ".");
  CHECK(BakeOf("context: sub/").dockerfile == "sub/Dockerfile");
  const Bake bake = BakeOf("context: sub, dockerfile: D, tags: ['app:1', 'localhost:5000/a:2']");
  CHECK(bake.dockerfile == "D");
  CHECK(bake.tags == Names{"docker.io/library/app:1", "localhost:5000/a:2"});
}

TEST_CASE("secrets are variables or files") {
  const Job job = Fixture::OfJob(R"(run: x, image: i, secrets: [A, {name: B, file: /run/b}],
      commit_image: {repository: 'localhost:5000/a', workspace: true})")
                      .JobNamed("a");
  REQUIRE(job.secrets.size() == 2);
  CHECK(job.secrets[0].name == "A");
  CHECK(job.secrets[0].file.empty());
  CHECK(job.secrets[1].file == "/run/b");
  CHECK(job.commit_image.value_or(CommitImage()).workspace);
}

TEST_CASE("faults in the image keys are located and explained") {
  for (const auto& [keys, error] : std::vector<std::pair<std::string, std::string>>{
           {"bake: {}, run: x", R"(3:11: "run" cannot be beside "bake")"},
           {"bake: {}, image: x", R"("image" cannot be beside "bake")"},
           {"bake: {}, runs_on: {accelerator: {kind: cuda}}", "cannot use one"},
           {"image: x, run: x, runs_on: {accelerator: {kind: cuda}}, commit_image: {tags: ['a:1']}",
            "would hide the driver"},
           {"bake: '${{ null }}'", "bake: it comes to null"},
           {"bake: {files: a.hcl, tags: 'a:1'}", "bake.tags: it is for a plain Dockerfile"},
           {"bake: {targets: a}", R"(it needs "files")"},
           {"bake: {files: []}", "the list is empty"},
           {"bake: {files: compose.yml}", "Compose files"},
           {"bake: {context: 'https://a.example/b'}", "checkouts"},
           {"bake: {output: .}", "the workspace itself"},
           {"bake: {platforms: 'linux/amd64,linux/arm64'}", "not one platform"},
           {"bake: {cache: {ref: 'a:1'}}", "not a repository"},
           {"bake: {vars: {BUILDML_A: b}}", "is reserved"},
           {"bake: {}, unkeyed: A", "env or bake.vars"},
           {"bake: {tags: 'localhost:5000/a'}", "has no tag"},
           {"bake: {tags: 'a:fix/b'}", "git.branch_slug"},
           {"bake: {tags: 'r.example:1/a:fix/b'}", "git.branch_slug"},
           {"bake: {tags: 'a:1.0+cu128'}", R"(has a "+")"},
           {"bake: {tags: 'a:'}", "nothing after"},
           {"bake: {tags: '" + Pinned('1') + "'}", "has a digest"},
           {"run: x, commit_image: {tags: 'a:1'}", R"(it needs "image")"},
           {"run: x, image: i, commit_image: {}", "nowhere to go"},
           {"mirror: {from: a}", R"("to" is required)"},
           {"mirror: {from: a, to: 'b:1'}, env: {}", R"("env" cannot be beside "mirror")"},
           {"run: x, secrets: [A], env: {A: b}", "in env too"},
           {"run: x, secrets: [A, A]", "listed twice"},
           {"run: x, secrets: [a-b]", "not a variable name"},
           {"run: x, secrets: [{name: A, file: /a}]", "relative path"},
           {"run: x, secrets: [{name: A, file: a}, {name: B, file: a}]", "collides"}}) {
    CAPTURE(keys);
    const std::string errors = Fixture::OfJob(keys).Errors();
    CHECK_THAT(errors, Has("p.yml:3:"));
    CHECK_THAT(errors, Has(error));
  }
}

TEST_CASE("one tag from two cells is an error only if both are sure to run") {
  CHECK_THAT(Fixture::OfJob("matrix: {n: [1, 2]}, bake: {tags: 'a:1'}").Errors(),
             Has("3:35: a[n=1] and a[n=2] would both write the tag docker.io/library/a:1"));
  const Graph graph = Ok(Fixture(R"(jobs:
  a: {bake: {tags: ['r.example/a:1', 'r.example/a:${{ run.id }}']}}
  maybe: {needs: a, if: "needs.a.outputs.x", mirror: {from: b, to: 'r.example/a:1'}}
  after: {needs: maybe, mirror: {from: b, to: 'r.example/a:1'}}
  never: {if: false, mirror: {from: b, to: 'r.example/a:1'}})")
                             .Load());
  CHECK(graph.KnownTags(0) == Names{"r.example/a:1"});
  for (int cell = 1; cell < 4; ++cell) CHECK(graph.KnownTags(cell).empty());
}

TEST_CASE("a sketch has a stand-in for each piece that is not known yet") {
  const Graph graph = Ok(Fixture(R"(env: {E: 'n${{ run.number }}'}
jobs:
  a: {bake: {files: a.hcl, vars: {T: 'a:${{ git.commit }}-${{ run.id }}', N: '${{ git.tag }}'}}}
  plain: {bake: {}}
  late: {bake: {files: a.hcl, targets: ['t${{ run.id }}']}}
  maybe: {if: run.attempt == 1, bake: {files: a.hcl}})")
                             .Load());
  const Job job = graph.SketchBake(0, "?").value_or(Job());
  CHECK(job.env == Texts{{"E", "n?"}});
  CHECK(job.bake.value_or(Bake()).vars == Texts{{"T", "a:c0ffee-?"}});
  for (int cell = 1; cell < 4; ++cell) CHECK_FALSE(graph.SketchBake(cell, "?").has_value());
}

TEST_CASE("the images of needed jobs are never null") {
  Fixture fixture(R"(jobs:
  up: {matrix: {n: [1, 2]}, bake: {files: a.hcl}}
  only: {needs: up, image: '${{ needs.up.image }}', run: 'echo ${{ needs.up.image }}'}
  named: {needs: up, image: '${{ needs.up.images.x }}', run: x}
  all: {needs: up, mirror: {from: '${{ needs.up.images }}', to: 'a:1'}}
  value: {needs: up, image: '${{ needs.up.outputs.x }}', run: x})");
  const auto made = [&fixture](const Texts& first, const Texts& second) {
    fixture.ended["up[n=1]"] = {.result = "success", .images = first};
    fixture.ended["up[n=2]"] = {.result = "success", .images = second};
  };
  made({{"x", Pinned('1')}}, {});
  CHECK(fixture.JobNamed("only").script == "echo " + Pinned('1'));
  CHECK_THAT(ErrorOf(fixture.Bind("value")), Has("comes to null"));
  made({{"x", Pinned('1')}}, {{"y", Pinned('2')}});
  CHECK(fixture.JobNamed("named").image.value_or("") == Pinned('1'));
  CHECK_THAT(ErrorOf(fixture.Bind("only")), Has("several images: x, y"));
  made({{"x", Pinned('1')}}, {{"x", Pinned('2')}});
  CHECK(fixture.JobNamed("all").mirror.value_or(Mirror()).from == Names{Pinned('1'), Pinned('2')});
  CHECK_THAT(ErrorOf(fixture.Bind("named")), Has("different images"));
  made({{"y", Pinned('1')}}, {});
  CHECK_THAT(ErrorOf(fixture.Bind("named")), Has("no image of that name, only y"));
  made({}, {});
  CHECK_THAT(ErrorOf(fixture.Bind("all")), Has("made no image"));
  CHECK_THAT(Fixture("jobs: {a: {run: x}, b: {needs: a, run: '${{ needs.a.image }}'}}").Errors(),
             Has("makes no image"));
}

}  // namespace
}  // namespace buildml::pipeline
