// libFuzzer's entry points. BUILDML_FUZZ_TARGET names the target, and its seeds are written to the
// folder BUILDML_FUZZ_CORPUS. With no target named, the program lists them all.

#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "common/base/file.h"
#include "common/base/status.h"
#include "tests/fuzz/targets/targets.h"

namespace {

bool (*run_target)(absl::string_view) = nullptr;

void WriteSeeds(const buildml::fuzz::Target& target, const buildml::Path& corpus) {
  for (size_t i = 0; i < target.seeds.size(); ++i) {
    BUILDML_CHECK(buildml::WriteFile(corpus / absl::StrCat("seed-", i), target.seeds[i]).ok());
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  const char* name = std::getenv("BUILDML_FUZZ_TARGET");
  const char* corpus = std::getenv("BUILDML_FUZZ_CORPUS");
  for (const buildml::fuzz::Target& target : buildml::fuzz::AllTargets()) {
    if (name == nullptr) {
      std::cout << target.name << "\n";
    } else if (target.name == name) {
      run_target = target.run;
      if (corpus != nullptr) WriteSeeds(target, corpus);
      return 0;
    }
  }
  if (name != nullptr) std::cerr << "there is no target named " << name << "\n";
  std::exit(name == nullptr ? 0 : 2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  run_target({reinterpret_cast<const char*>(data), size});
  return 0;
}
