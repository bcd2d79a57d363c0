#include "common/base/status.h"
#include "server/plan/bake/declarations.h"
#include "tests/fuzz/targets/targets.h"

namespace buildml::fuzz {
namespace {

// Reads the input as HCL and as JSON.
bool FuzzBakeFile(absl::string_view input) {
  size_t found = 0;
  const auto keep_name = [&found](const server::Declaration& declaration) {
    ++found;
    return declaration.name;
  };
  for (const char* path : {"a.hcl", "a.json"}) {
    BUILDML_CHECK(server::RenameDeclarations(path, input, keep_name) == input);
  }
  return found > 0;
}

}  // namespace

Target BakeFileTarget() {
  return {"bake",
          FuzzBakeFile,
          {"variable \"A\" { default = \"${f(\"\\\"\")} $${\" } # b\nA = <<-E\n{\n E\n"
           "target /* c */ t {\n  call = [1]\n}\n",
           R"({"variable": [{"A": {}}], "A": 1, "target": {"t": {"call": "check"}}})"}};
}

}  // namespace buildml::fuzz
