#include "launcher/compile/steps.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/base/parallel.h"
#include "common/base/status.h"
#include "launcher/inputs/key.h"
#include "launcher/parse/ptx.h"

namespace buildml::launcher {
namespace {

// Stands for the scratch folder in a step's stored output. cicc names it in its generated code.
constexpr char kScratchToken[] = "\x01scratch\x02";

// Replaces `from` in a text file. In a binary file, a path of another length would shift the rest.
std::string ReplaceInText(const std::string& file, absl::string_view from, absl::string_view to) {
  return absl::StrContains(file, '\0') ? file : absl::StrReplaceAll(file, {{from, to}});
}

absl::Status StampPtxFile(const Path& path) {
  ASSIGN_OR_RETURN(const std::string ptx, ReadFile(path, GiB(1)));
  const auto size_of = [](const std::string& file) {
    std::error_code error;
    const auto size = static_cast<int64_t>(std::filesystem::file_size(file, error));
    return error ? 0 : size;
  };
  return WriteFile(path, StampSourceFiles(ptx, size_of));
}

class StepRunner {
 public:
  StepRunner(const Recipe& recipe, const UnitInputs& inputs, const StepOptions& options,
             Context& context)
      : recipe_(recipe), inputs_(inputs), options_(options), context_(context) {}

  absl::StatusOr<Obtained> Run(const Step& step, Worker& worker) const {
    for (const int i : step.outputs) {
      RETURN_IF_ERROR(MakeDirectories(Path(step.argv[i]).parent_path()));
    }
    if (!step.is_cached) {
      ASSIGN_OR_RETURN(entries::Product product, Make(step, worker));
      return Obtained{std::move(product)};
    }
    ASSIGN_OR_RETURN(const std::string key, KeyOf(step));
    ASSIGN_OR_RETURN(Obtained obtained,
                     worker.Obtain(Worker::Work::kStep, key, [&] { return Make(step, worker); }));
    for (const int i : step.outputs) {
      const auto file = obtained.product.files().find(i);
      if (obtained.from_cache && file != obtained.product.files().end()) {
        RETURN_IF_ERROR(WriteFile(
            step.argv[i], ReplaceInText(file->second, kScratchToken, context_.scratch.string())));
      }
      if (absl::EndsWith(step.argv[i], ".ptx")) RETURN_IF_ERROR(StampPtxFile(step.argv[i]));
    }
    obtained.product.clear_files();
    return obtained;
  }

 private:
  absl::StatusOr<entries::Product> Make(const Step& step, Worker& worker) const {
    ASSIGN_OR_RETURN(const Ended ended,
                     worker.RunChecked(step.argv, recipe_.environment, step.label));
    entries::Product product;
    product.set_out(context_.folders.Hide(ended.out));
    product.set_err(context_.folders.Hide(ended.err));
    product.set_compile_micros(absl::ToInt64Microseconds(ended.time));
    product.set_peak_memory_bytes(ended.peak_memory.count());
    for (const int i : step.outputs) {
      if (!step.is_cached || !Exists(step.argv[i])) continue;
      ASSIGN_OR_RETURN(const std::string file, ReadFile(step.argv[i], GiB(1)));
      (*product.mutable_files())[i] = ReplaceInText(file, context_.scratch.string(), kScratchToken);
    }
    return product;
  }

  // How many words from `flag` on the key of a step that reads the source leaves out, because its
  // pass covers them.
  size_t WordsCoveredByPass(const std::string& flag) const {
    if (IsAnyOf(flag, {"-I", "-isystem", "-iquote", "-idirafter", "-fdebug-compilation-dir"})) {
      return 2;
    }
    if (!options_.keys_macros && IsAnyOf(flag, {"-D", "-U"})) return 2;
    return absl::StrContains(flag, "-compilation-dir=") ? 1 : 0;
  }

  absl::StatusOr<std::string> KeyOf(const Step& step) const {
    Key key("step");
    key.AddAll(options_.key_parts);
    key.Add(context_.toolchains.OfProgram(step.argv.front(), recipe_.environment).digest());
    if (step.pass) key.Add(inputs_.digests[*step.pass]);
    for (size_t i = 1; i < step.argv.size(); ++i) {
      const std::string& word = step.argv[i];
      if (const size_t covered = step.pass ? WordsCoveredByPass(word) : 0; covered > 0) {
        i += covered - 1;
      } else if (std::ranges::count(step.outputs, static_cast<int>(i)) > 0) {
        key.Add("output");
      } else if (absl::StartsWith(word, context_.scratch.string())) {
        ASSIGN_OR_RETURN(const std::string content, ReadFile(word, GiB(1)));
        key.Add("input").Add(content);
      } else {
        key.Add(context_.folders.Hide(word));
        if (!absl::StartsWith(step.argv[i - 1], "--orig_src_")) AddFilesNamedIn(word, key);
      }
    }
    return key.Finish();
  }

  void AddFilesNamedIn(const std::string& word, Key& key) const {
    for (const absl::string_view part : absl::StrSplit(word, absl::ByAnyChar("=,"))) {
      const std::string path(part);
      if (IsRegularFile(path)) key.Add(context_.states.StateOf(path));
    }
  }

  const Recipe& recipe_;
  const UnitInputs& inputs_;
  const StepOptions& options_;
  Context& context_;
};

void AddUp(const Step& step, const Obtained& obtained, StepsDone& done) {
  entries::Product& sum = done.product;
  const entries::Product& part = obtained.product;
  *sum.mutable_out() += part.out();
  *sum.mutable_err() += part.err();
  sum.set_compile_micros(sum.compile_micros() + part.compile_micros());
  sum.set_peak_memory_bytes(std::max(sum.peak_memory_bytes(), part.peak_memory_bytes()));
  if (!step.is_device) return;
  sum.set_device_steps(sum.device_steps() + 1);
  if (obtained.from_cache) ++done.cached_device_steps;
}

}  // namespace

absl::StatusOr<StepsDone> RunSteps(const Recipe& recipe, const UnitInputs& inputs,
                                   const StepOptions& options, Context& context, Worker& worker) {
  const StepRunner runner(recipe, inputs, options, context);
  const std::vector<Step>& steps = recipe.steps;
  std::vector<Obtained> obtained(steps.size());
  for (size_t first = 0, count = 0; first < steps.size(); first += count) {
    count = std::ranges::count(steps, steps[first].stage, &Step::stage);
    const auto run = [&](size_t i, Worker& by) -> absl::Status {
      ASSIGN_OR_RETURN(obtained[first + i], runner.Run(steps[first + i], by));
      return absl::OkStatus();
    };
    if (count == 1 || options.threads == 1) {
      for (size_t i = 0; i < count; ++i) RETURN_IF_ERROR(run(i, worker));
      continue;
    }
    // Each step takes a slot of its own, and might wait for ever for the one that this thread has.
    worker.ReleaseSlot();
    RETURN_IF_ERROR(InParallel(count, options.threads, [&](size_t i) {
      Worker own(context);
      return run(i, own);
    }));
  }
  StepsDone done;
  for (size_t i = 0; i < steps.size(); ++i) AddUp(steps[i], obtained[i], done);
  return done;
}

}  // namespace buildml::launcher
