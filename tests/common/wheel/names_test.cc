#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "common/wheel/gpu_arch.h"
#include "common/wheel/metadata.h"
#include "common/wheel/name.h"
#include "tests/support/testing.h"

namespace buildml::wheel {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

TEST_CASE("GPU architectures are read as each build tool spells them") {
  const auto code = [](const char* text) { return absl::StrJoin(Ok(ParseGpuArchs(text)), " "); };
  CHECK(code("8.0;9.0+PTX") == "compute_90 sm_80 sm_90");
  CHECK(code(" sm_90a, SM90a 9.0a ") == "sm_90a");
  CHECK(code("10.0f 12.0a+ptx") == "compute_120a sm_100f sm_120a");
  CHECK(code("80-real;90-virtual;compute_75;86") == "compute_75 compute_90 sm_80 sm_86");
  CHECK(code("gfx942;gfx90a:xnack-;gfx10-3-generic") == "gfx10-3-generic gfx90a gfx942");
  CHECK(code(" ; ").empty());
  for (const char* bad : {"8", "8.", ".80", "8.10", "9.0b", "sm_", "sm_9", "Ampere", "native",
                          "gfx", "gfx9", "gfx942+PTX", "gfx-generic", "+PTX", "8.0.0"}) {
    CHECK_THAT(ErrorOf(ParseGpuArchs(bad)), Has(std::string("\"") + bad + "\" is not a GPU"));
  }
}

TEST_CASE("a GPU runs only the code that its maker says it does") {
  const auto runners = [](const char* code) {
    std::vector<std::string> devices;
    for (const char* device : {"sm_80", "sm_86", "sm_90", "sm_100", "sm_103", "sm_120", "gfx906",
                               "gfx90a", "gfx942", "gfx1100", "v5e", ""}) {
      if (CanRun(device, code)) devices.emplace_back(device);
    }
    return absl::StrJoin(devices, " ");
  };
  CHECK(runners("sm_80") == "sm_80 sm_86");
  CHECK(runners("sm_86") == "sm_86");
  CHECK(runners("sm_100a") == "sm_100");
  CHECK(runners("sm_100f") == "sm_100 sm_103");
  CHECK(runners("compute_90") == "sm_90 sm_100 sm_103 sm_120");
  CHECK(runners("compute_90a") == "sm_90");
  CHECK(runners("compute_100f") == "sm_100 sm_103");
  CHECK(runners("gfx90a") == "gfx90a");
  CHECK(runners("gfx9-generic") == "gfx906");
  CHECK(runners("gfx9-4-generic") == "gfx942");
  CHECK(runners("amdgcnspirv") == "gfx906 gfx90a gfx942 gfx1100");
  CHECK(runners("").empty());
}

TEST_CASE("versions sort as PEP 440 has them") {
  const std::vector<const char*> rising = {"0.9",
                                           "1.0.dev2",
                                           "1.0.dev10",
                                           "1.0a1.dev1",
                                           "1.0a1",
                                           "1.0a1.post1",
                                           "1.0b1",
                                           "1.0rc1",
                                           "1.0",
                                           "1.0+cpu",
                                           "1.0+cu12",
                                           "1.0+cu12.a",
                                           "1.0+cu128",
                                           "1.0+5",
                                           "1.0+10",
                                           "1.0.post0.dev1",
                                           "1.0.post0",
                                           "1.0.1",
                                           "1.9",
                                           "1.10",
                                           "99999999999999999999999",
                                           "1!0.1"};
  for (size_t i = 1; i < rising.size(); ++i) {
    INFO(rising[i]);
    CHECK((Ok(Version::Parse(rising[i - 1])) < Ok(Version::Parse(rising[i]))));
  }
  CHECK((Ok(Version::Parse("1")) == Ok(Version::Parse("0!1.00.0"))));
}

TEST_CASE("a version has one normal spelling") {
  const auto normal = [](const char* text) { return Ok(Version::Parse(text)).text(); };
  CHECK(normal("v1.0-RC.1+CU128") == "1.0rc1+cu128");
  CHECK(normal("01.2alpha-3_dev") == "1.2a3.dev0");
  CHECK(normal("1.2-3") == "1.2.post3");
  CHECK(normal("1.2c1.rev2+Rocm6_04") == "1.2rc1.post2+rocm6.4");
  for (const char* bad :
       {"", "x", "1.", "1..2", "1!", "1.0+", "1.0+a..b", "1.0 beta", "1.0.dev1a1"}) {
    CHECK_THAT(ErrorOf(Version::Parse(bad)), Has("not a valid version"));
  }
}

TEST_CASE("a file name is split into its parts") {
  const FileName name = Ok(FileName::Parse("My.Pkg_x-2.1+cu128-7b-py2.py3-none-any-gpu.whl"));
  CHECK(name.project == "my-pkg-x");
  CHECK(name.version.text() == "2.1+cu128");
  CHECK(name.build == "7b");
  CHECK(name.variant == "gpu");
  CHECK(name.Tags() == std::vector<std::string>{"py2-none-any", "py3-none-any"});
  CHECK(Ok(FileName::Parse("a-1-py3-none-any-gpu.whl")).variant == "gpu");
  for (const char* bad : {"a-1-py3-none.whl", "a-1-py3-none-any.zip", "a-x-py3-none-any.whl",
                          "../a-1-py3-none-any.whl", "a-1--none-any.whl", "a- 1-py3-none-any.whl",
                          "a-1-py3-none-any-b-c.whl", "_a-1-py3-none-any.whl"}) {
    CHECK_THAT(ErrorOf(FileName::Parse(bad)), Has("not a wheel's"));
  }
}

TEST_CASE("a file's identity, which the server stores, keeps its form") {
  const auto identity = [](const char* name) { return Ok(FileName::Parse(name)).Identity(); };
  CHECK(identity("A_b-1.2.0rc3+cu.4-5-py3.py2-none-any.whl") ==
        "a-b 0010.0011.0012-rc0013-z.1cu.20014 5 py2-none-any,py3-none-any ");
  CHECK(identity("a.b-1.0-py3-none-any.whl") == identity("A_B-1-PY3-none-any.whl"));
}

TEST_CASE("METADATA has repeated fields, folded lines and a body") {
  const Metadata metadata = Ok(Metadata::Parse(
      "Name: a\r\nrequires-dist: b\r\nLicense: one\r\n  two\r\nRequires-Dist: c\r\n\r\nName: no"));
  CHECK(metadata.All("NAME") == std::vector<std::string>{"a"});
  CHECK(metadata.All("Requires-Dist") == std::vector<std::string>{"b", "c"});
  CHECK(metadata.Get("License") == "one\n  two");
  CHECK(metadata.body == "Name: no");
}

}  // namespace
}  // namespace buildml::wheel
