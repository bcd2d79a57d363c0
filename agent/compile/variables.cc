#include "agent/compile/variables.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "agent/compile/folder.h"
#include "common/api/compile_folder.h"

namespace buildml::agent {
namespace {

// How many commands a build tool should run at once. It is well over the slots, because the
// launcher admits the compilers, and a call that is a hit or waits for another host takes no slot.
int64_t CommandsAtOnce(const Job& job) {
  if (const int given = job.assignment.grant().parallelism(); given > 0) return given;
  return (2 * int64_t{CompileSlots(job)} + 2) * std::max(job.spec().compile().hosts(), 1);
}

}  // namespace

int CompileSlots(const Job& job) {
  return static_cast<int>(std::max<int64_t>((job.assignment.grant().millicpus() + 999) / 1000, 1));
}

bool ConfiguresBazel(const Job& job) {
  return job.spec().has_compile() && !job.spec().env().contains("BAZELRC");
}

CompileVariables CompileVariablesAt(const Job& job, const Path& mount) {
  if (!job.spec().has_compile()) return {};
  CompileVariables variables;
  variables.values[compile_folder::kVariable] = mount;
  variables.values["BUILDML_BAZELRC"] = mount / kBazelrc;
  if (job.assignment.helper()) variables.values["BUILDML_HELPER"] = "1";
  for (const char* name : {"MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"}) {
    if (!job.spec().env().contains(name))
      variables.values[name] = absl::StrCat(CommandsAtOnce(job));
  }
  variables.list_entries = {
      {"LD_PRELOAD", mount / compile_folder::kHook},
      // AddressSanitizer otherwise refuses to start behind any preloaded library.
      {"ASAN_OPTIONS", "verify_asan_link_order=0"}};
  // Bazel splits this variable at commas, and stops if it cannot read a part.
  if (ConfiguresBazel(job) && mount.native().find(',') == std::string::npos) {
    variables.list_entries.push_back({"BAZELRC", mount / kBazelrc, ','});
  }
  return variables;
}

}  // namespace buildml::agent
