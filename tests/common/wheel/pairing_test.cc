#include "common/wheel/pairing.h"

#include "tests/support/testing.h"

namespace buildml::wheel {
namespace {

using Counterparts = std::vector<std::optional<size_t>>;

TEST_CASE("wheels are paired although their versions differ") {
  CHECK(PairWheels({"dist/a-1.0.dev1-cp311-cp311-linux_x86_64.whl",
                    "dist/a-1.0.dev1-cp312-cp312-linux_x86_64.whl", "dist/B_c-1-py3-none-any.whl"},
                   {"dist/b_c-2-py3-none-any.whl", "dist/a-1.0.dev2-cp312-cp312-linux_x86_64.whl",
                    "dist/new-1-py3-none-any.whl"}) == Counterparts{2, 1, std::nullopt});
}

TEST_CASE("a local version or a folder tells wheels apart, unless it has changed too") {
  CHECK(PairWheels({"a-1+cu126-py3-none-any.whl", "a-1+cu128-py3-none-any.whl"},
                   {"a-2+cu128-py3-none-any.whl", "a-2+cu130-py3-none-any.whl"}) ==
        Counterparts{1, 0});
  CHECK(PairWheels({"cpu/a-1+g12-py3-none-any.whl", "gpu/a-1+g12-py3-none-any.whl"},
                   {"gpu/a-1+g34-py3-none-any.whl"}) == Counterparts{1});
  CHECK(PairWheels({"a-1-cp312-cp312-manylinux_2_17_x86_64.whl"},
                   {"out/a-2-cp312-cp312-manylinux_2_28_x86_64.whl"}) == Counterparts{0});
}

TEST_CASE("a wheel that could stand for either of two has no counterpart") {
  CHECK(PairWheels({"a-1+x-py3-none-any.whl", "a-1+y-py3-none-any.whl"},
                   {"a-2+z-py3-none-any.whl"}) == Counterparts{std::nullopt});
  CHECK(PairWheels({"odd.whl", "old.whl"}, {"new.whl", "odd.whl"}) ==
        Counterparts{std::nullopt, 0});
}

}  // namespace
}  // namespace buildml::wheel
