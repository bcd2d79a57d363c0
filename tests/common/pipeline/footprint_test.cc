#include "absl/strings/str_cat.h"
#include "tests/common/pipeline/fixture.h"
#include "tests/support/testing.h"

namespace buildml::pipeline {
namespace {

// A hundred cells of a job with these keys.
Bytes FootprintOfCells(const std::string& keys) {
  const std::string ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
  const std::string job = absl::StrCat("matrix: {a: ", ten, ", b: ", ten, "}, ", keys);
  return testing::Ok(Fixture::OfJob(job).Load()).Footprint();
}

TEST_CASE("a graph's footprint counts a script once, and each cell's own text for each cell") {
  const std::string text(10'000, 'x');
  const Bytes plain = FootprintOfCells("run: make");
  CHECK(plain > KiB(50));
  const Bytes for_script = FootprintOfCells("run: " + text) - plain;
  CHECK(for_script > KiB(9));
  CHECK(for_script < KiB(30));
  const std::string group = absl::StrCat("'", text.substr(0, 200), "${{ matrix.a }}'");
  CHECK(FootprintOfCells("run: make, concurrency: " + group) - plain > Bytes(100 * 200));
}

}  // namespace
}  // namespace buildml::pipeline
