#include "server/plan/jobs/cell_choice.h"

#include "absl/strings/str_join.h"
#include "server/plan/jobs/publishing.h"
#include "tests/support/testing.h"

namespace buildml::server {
namespace {

constexpr char kComputedWheels[] = R"(version: 1
jobs:
  pick: {run: x}
  lint: {matrix: {py: [3.12]}, run: x}
  base: {matrix: {py: [3.12, 3.13]}, run: x}
  build: {needs: [pick, base], matrix: {py: '${{ fromJSON(needs.pick.outputs.v) }}'}, run: x}
  test: {needs: [build], matrix: {from: build}, run: x}
  docs: {needs: [pick], publish: {index: nightly/docs}}
  ship: {needs: [test], matrix: {from: test}, publish: {index: 'nightly/py${{ matrix.py }}'}}
  site: {needs: [pick], publish: {index: nightly/pydoc}}
)";

pipeline::Graph ComputedWheels() {
  return testing::Ok(pipeline::Graph::Load(
      "p.yml", [](const std::string& /*path*/) { return std::string(kComputedWheels); }, {}));
}

std::vector<std::string> ChosenNames(const pipeline::Graph& graph,
                                     const std::vector<bool>& chosen) {
  std::vector<std::string> names;
  for (size_t cell = 0; cell < chosen.size(); ++cell) {
    if (chosen[cell]) names.push_back(graph.cells()[cell].name);
  }
  return names;
}

TEST_CASE("--only chooses among the cells of a computed matrix once they are known") {
  const pipeline::Graph graph = ComputedWheels();
  const pipeline::Graph grown = testing::Ok(graph.Assuming({{"pick.v", "[3.12, 3.13]"}}, {}));
  const auto after_growth = [&](const std::string& only) {
    const auto present = ChosenNames(graph, testing::Ok(ChooseCells(graph.cells(), {only})));
    const auto chosen = testing::Ok(ChooseGrownCells(grown.cells(), {only}, present));
    return absl::StrJoin(ChosenNames(grown, chosen), " ");
  };
  const std::string first = "pick base[py=3.12] base[py=3.13] ";
  CHECK(after_growth("lint") == "lint[py=3.12]");
  CHECK(after_growth("build") == first + "build[py=3.12] build[py=3.13]");
  CHECK(after_growth("test[3.13]") == first + "build[py=3.13] test[py=3.13]");
  CHECK(after_growth("3.13") == first + "build[py=3.13] test[py=3.13] ship[py=3.13]");
  for (const char* selector : {"tset", "other[3.12]", "lint[3.13]", ""}) {
    CAPTURE(selector);
    CHECK(absl::IsInvalidArgument(ChooseCells(graph.cells(), {selector}).status()));
  }
}

TEST_CASE("--only cannot leave out a placeholder that may publish to a chosen place") {
  const pipeline::Graph graph = ComputedWheels();
  const auto groups = [&graph](const std::string& only) {
    return ReleaseGroups(graph, testing::Ok(ChooseCells(graph.cells(), {only})), /*dry_run=*/false);
  };
  CHECK(groups("docs").ok());
  CHECK_THAT(testing::ErrorOf(groups("site")), testing::Has("site and a cell of ship may publish"));
}

}  // namespace
}  // namespace buildml::server
