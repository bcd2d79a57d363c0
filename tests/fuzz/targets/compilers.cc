#include "common/base/status.h"
#include "launcher/parse/call.h"
#include "launcher/parse/dependencies.h"
#include "launcher/parse/driver_plan.h"
#include "launcher/parse/moving_folders.h"
#include "launcher/parse/preprocessed.h"
#include "launcher/parse/ptx.h"
#include "launcher/parse/source_scan.h"
#include "tests/fuzz/targets/targets.h"

namespace buildml::fuzz {
namespace {

bool FuzzCompilerCall(absl::string_view input) {
  const std::optional<launcher::Words> argv = launcher::SplitResponseFile(input);
  if (!argv || argv->empty()) return false;
  launcher::MovingFolders folders("/src", "/tmp");
  for (const std::string& word : *argv) folders.Discover(word);
  const launcher::Call call = launcher::ParseCall(*argv);
  if (call.kind != launcher::Call::Kind::kCompile || call.refusal) return false;
  for (const launcher::Flag& flag : call.flags) BUILDML_CHECK(flag.words.front().starts_with('-'));
  BUILDML_CHECK(!call.dependencies.wanted || !call.dependencies.targets.empty());
  return true;
}

bool FuzzCompilerOutput(absl::string_view input) {
  const auto same = [](absl::string_view name) { return std::string(name); };
  // nvcc's tools compile the text that comes back.
  BUILDML_CHECK(launcher::ReadPreprocessed(input, same).text == input);
  for (const auto& header : launcher::ScanSource(input).headers)
    BUILDML_CHECK(!header.name.empty());
  launcher::ReadVerboseOutput(input);
  launcher::StampSourceFiles(input, [](const std::string&) { return 0; });
  launcher::ParseDependencies(input);
  for (const auto& plan : {launcher::ParseGccPlan(input, {}), launcher::ParseNvccPlan(input, {})}) {
    if (!plan) continue;
    for (const launcher::Words& command : plan->commands) BUILDML_CHECK(!command.empty());
  }
  return true;
}

}  // namespace

std::vector<Target> CompilerTargets() {
  return {
      {"compiler_call",
       FuzzCompilerCall,
       {"g++ -DA='\"b c\"' -I/tmp/pip-build-env-abcdefgh/i -Xclang -fa -MMD -MQ t -c a.cc -o a.o",
        "nvcc -gencode arch=compute_80,code=sm_80 -t2 -x cu -dc /tmp/tmpabcdefgh/k.cu"}},
      {"compiler_output",
       FuzzCompilerOutput,
       {"# 1 \"a.h\" 1 3\n#pragma pack(N)\nasm(\".incbin\");\n",
        "#include <a.h>\n#define A_HAS_INCLUDE(x) \\\n __has_include(x)\n#embed \"b\"\n",
        "ignoring nonexistent directory \"a\"\n search starts here:\n b\nEnd of search list.\n",
        "a.o: a\\ b.c \\\n $$.h\n", "Target: x\n \"clang\" \"-cc1\" \"a\\\"b\" |\n",
        "#$ A=b\n#$ \"$A/cicc\" \"tmpxft_00003b63_00000000-8_k.ii\" > a 2>a_stderr\n"}}};
}

}  // namespace buildml::fuzz
