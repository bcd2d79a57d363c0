#include "launcher/compile/recipe.h"

#include <algorithm>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/status.h"
#include "launcher/inputs/toolchain.h"

namespace buildml::launcher {
namespace {

bool HasWord(const Words& argv, absl::string_view word) {
  return std::ranges::find(argv, word) != argv.end();
}

// Whether the command is clang's front end, which has flags of its own.
bool IsFrontEnd(const Words& argv) { return argv.size() > 1 && argv[1] == "-cc1"; }

// The word after the last `flag`. Null if there is none.
std::string* ValueOf(Words& argv, absl::string_view flag) {
  const auto found = std::find(argv.rbegin() + 1, argv.rend(), flag);
  return found == argv.rend() ? nullptr : &*(found - 1);
}

std::string LabelOf(Words& argv) {
  const std::string program(BaseName(argv.front()));
  for (const std::string& word : argv) {
    if (absl::StartsWith(word, "-arch=")) return absl::StrCat(program, " ", word.substr(6));
  }
  const std::string* arch =
      ValueOf(argv, HasWord(argv, "-fcuda-is-device") ? "-target-cpu" : "-arch");
  return arch == nullptr ? program : absl::StrCat(program, " ", *arch);
}

// nvcc names the host's generated code after the last architecture. With one name for it, cudafe++
// is a hit when an architecture is added. That matters because cudafe++ gives a unit that has only
// templates a new id at each run, and the id is an input of every architecture's step.
void NameHostCodeAlike(std::vector<Words>& commands, const std::string& source) {
  std::string given;
  for (Words& argv : commands) {
    const std::string* stub = ValueOf(argv, "--stub_file_name");
    if (stub != nullptr && BaseName(argv.front()) == "cudafe++") given = *stub;
  }
  absl::string_view start = given;
  if (!absl::ConsumeSuffix(&start, "stub.c")) return;
  const std::string wanted = Path(source).stem().string() + ".cudafe1.";
  for (Words& argv : commands) {
    for (std::string& word : argv) absl::StrReplaceAll({{start, wanted}}, &word);
  }
}

class RecipeWriter {
 public:
  RecipeWriter(const std::string& source, bool is_gcc, const MovingFolders& folders, Path scratch)
      : source_(source), is_gcc_(is_gcc), folders_(folders), scratch_(std::move(scratch)) {}

  absl::StatusOr<Recipe> Write(DriverPlan plan) && {
    NameHostCodeAlike(plan.commands, source_);
    for (Words& argv : plan.commands) RETURN_IF_ERROR(AddCommand(std::move(argv)));
    if (recipe_.passes.empty() || recipe_.steps.empty()) return Unknown("no step reads the source");
    std::ranges::stable_sort(recipe_.steps, {}, &Step::stage);
    recipe_.environment = std::move(plan.environment);
    recipe_.diagnostics = std::move(plan.diagnostics);
    return std::move(recipe_);
  }

 private:
  static absl::Status Unknown(const std::string& what) { return absl::UnimplementedError(what); }

  bool IsTemporary(const std::string& word) const {
    return absl::StartsWith(word, scratch_.string() + "/");
  }

  absl::Status AddCommand(Words argv) {
    const std::string* output = ValueOf(argv, "-o");
    if (output != nullptr && !IsTemporary(*output)) return Unknown("a step writes " + *output);
    if (IsCudaTool(argv)) {
      // nvcc's tools write the source's path into the names of symbols.
      for (const char* flag : {"--orig_src_file_name", "--orig_src_path_name"}) {
        if (std::string* name = ValueOf(argv, flag)) *name = folders_.Stabilize(*name);
      }
      for (std::string& word : argv) {
        if (absl::StartsWith(word, "--ident=")) word = folders_.Stabilize(word);
      }
      const absl::string_view tool = BaseName(argv.front());
      AddStep({.argv = argv,
               .is_cached = tool != "fatbinary",
               .is_device = tool == "cicc" || tool == "ptxas"});
    } else if (HasWord(argv, source_)) {
      if (output == nullptr) return Unknown("a step has no output");
      AddReaderOfSource(std::move(argv));
    } else {
      if (HasWord(argv, "-c") && !recipe_.passes.empty() && recipe_.passes.back().feeds_steps) {
        PrepareHostStep(argv);
      }
      AddStep({.argv = std::move(argv)});
    }
    return absl::OkStatus();
  }

  // The maps go first, so that any of the project's own take precedence.
  void AddPrefixMaps(Words& argv) const {
    const Words maps = folders_.PrefixMaps(argv);
    argv.insert(argv.begin() + (IsFrontEnd(argv) ? 2 : 1), maps.begin(), maps.end());
  }

  void AddReaderOfSource(Words argv) {
    AddPrefixMaps(argv);
    if (HasWord(argv, "-E")) {
      const std::string output = *ValueOf(argv, "-o");
      stage_of_file_[output] = 0;
      return AddPass({.argv = std::move(argv), .output = output, .feeds_steps = true});
    }
    Pass pass = {.argv = argv, .output = scratch_ / absl::StrCat(recipe_.passes.size(), ".i")};
    *ValueOf(pass.argv, "-o") = pass.output;
    for (std::string& word : pass.argv) {
      const bool is_action = IsFrontEnd(argv)
                                 ? IsAnyOf(word, {"-emit-obj", "-emit-llvm-bc", "-emit-llvm", "-S"})
                                 : word == "-c";
      if (is_action) word = "-E";
    }
    if (!IsFrontEnd(argv)) {
      // clang warns of the flags that only a later stage uses.
      if (!is_gcc_) pass.argv.emplace_back("-Qunused-arguments");
      ListLateInputs(argv);
    }
    const bool is_device = HasWord(argv, "-fcuda-is-device");
    AddStep({.argv = std::move(argv),
             .is_cached = is_device,
             .is_device = is_device,
             .pass = recipe_.passes.size()});
    AddPass(std::move(pass));
  }

  void AddPass(Pass pass) {
    pass.dependency_file = scratch_ / absl::StrCat(recipe_.passes.size(), ".d");
    Words& argv = pass.argv;
    if (IsFrontEnd(argv)) {
      argv.insert(argv.end(), {"-dependency-file", pass.dependency_file, "-sys-header-deps", "-v"});
    } else {
      argv.insert(argv.end(), {"-MD", "-MF", pass.dependency_file, "-Wp,-v"});
      if (is_gcc_) argv.emplace_back("-fpch-preprocess");
    }
    argv.insert(argv.end(), {"-MT", "object"});
    recipe_.passes.push_back(std::move(pass));
  }

  void PrepareHostStep(Words& argv) {
    argv.insert(argv.begin() + 1, absl::StrCat("-fdebug-prefix-map=", scratch_.string(), "=/tmp"));
    AddPrefixMaps(argv);
    ListLateInputs(argv);
  }

  void ListLateInputs(Words& argv) {
    recipe_.late_dependency_file = scratch_ / "late.d";
    argv.insert(argv.end(), {"-MD", "-MF", recipe_.late_dependency_file, "-MT", "object"});
  }

  // The first command to name a temporary file is the one that writes it. A step that is not cached
  // may read files that it does not name, so it comes after all that went before.
  void AddStep(Step step) {
    step.label = LabelOf(step.argv);
    step.stage = step.is_cached ? 1 : last_stage_ + 1;
    for (int i = 0; i < std::ssize(step.argv); ++i) {
      if (!IsTemporary(step.argv[i])) continue;
      const auto known = stage_of_file_.find(step.argv[i]);
      if (known == stage_of_file_.end()) {
        step.outputs.push_back(i);
      } else {
        step.stage = std::max(step.stage, known->second + 1);
      }
    }
    for (const int i : step.outputs) stage_of_file_[step.argv[i]] = step.stage;
    last_stage_ = std::max(last_stage_, step.stage);
    recipe_.steps.push_back(std::move(step));
  }

  const std::string& source_;
  const bool is_gcc_;
  const MovingFolders& folders_;
  const Path scratch_;
  Recipe recipe_;
  std::map<std::string, int> stage_of_file_;
  int last_stage_ = 0;
};

}  // namespace

absl::StatusOr<Recipe> MakeRecipe(DriverPlan plan, const std::string& source, bool is_gcc,
                                  const MovingFolders& folders, const Path& scratch) {
  return RecipeWriter(source, is_gcc, folders, scratch).Write(std::move(plan));
}

}  // namespace buildml::launcher
