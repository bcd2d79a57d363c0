#include "launcher/compile/passes.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/base/status.h"
#include "launcher/inputs/key.h"
#include "launcher/parse/dependencies.h"
#include "launcher/parse/preprocessed.h"

namespace buildml::launcher {
namespace {

absl::Status RunPass(const Pass& pass, const Environment& environment, bool names_cwd,
                     Context& context, Worker& worker, UnitInputs& inputs) {
  ASSIGN_OR_RETURN(const Ended ended, worker.RunChecked(pass.argv, environment, "preprocess"));
  const MovingFolders& folders = context.folders;
  // nvcc's tools put the real working folder before each relative name.
  const bool anchors = pass.feeds_steps && names_cwd && folders.AreMentionedIn(context.cwd);
  const auto rename = [&](absl::string_view name) {
    const bool is_relative = !StartsWithAny(name, {"/", "<"});
    return folders.Stabilize(anchors && is_relative ? absl::StrCat(context.cwd, "/", name)
                                                    : std::string(name));
  };
  ASSIGN_OR_RETURN(const std::string written, ReadFile(pass.output, GiB(1)));
  Preprocessed read = ReadPreprocessed(written, rename);
  if (read.uses_precompiled_header) {
    return absl::FailedPreconditionError("it uses a precompiled header");
  }
  if (read.includes_in_assembly) {
    return absl::FailedPreconditionError("its inline assembly reads a file");
  }
  if (pass.feeds_steps && read.text != written) RETURN_IF_ERROR(WriteFile(pass.output, read.text));

  VerboseOutput verbose = ReadVerboseOutput(ended.err);
  if (pass.feeds_steps) inputs.diagnostics += verbose.diagnostics;
  HeaderSearch search = {.argv = pass.argv, .search_path = std::move(verbose.search_path)};
  ASSIGN_OR_RETURN(search.files, ReadDependencyFile(pass.dependency_file));
  Key key("pass");
  key.Add(read.text).Add(folders.Hide(verbose.diagnostics));
  for (const std::string& file : search.files) {
    const std::string state = context.states.StateOf(file);
    if (!IsSha256(state)) return absl::FailedPreconditionError("one of its files cannot be read");
    key.Add(folders.Hide(file)).Add(state);
  }
  inputs.digests.push_back(key.Finish());
  inputs.searches.push_back(std::move(search));
  inputs.names_moving_folder |= folders.AreMentionedIn(read.text);
  inputs.system_headers.merge(read.system_headers);
  inputs.may_use_macros |= read.may_use_macros && !pass.feeds_steps;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<UnitInputs> RunPasses(const Recipe& recipe, bool names_cwd, Context& context,
                                     Worker& worker) {
  // The list of folders that are searched can be read only in English.
  Environment environment = recipe.environment;
  environment["LANGUAGE"] = "C";
  UnitInputs inputs;
  for (const Pass& pass : recipe.passes) {
    RETURN_IF_ERROR(RunPass(pass, environment, names_cwd, context, worker, inputs));
  }
  return inputs;
}

absl::StatusOr<Words> ReadDependencyFile(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  std::optional<Words> files = ParseDependencies(text);
  if (!files || files->empty()) return absl::AbortedError("its list of files is empty");
  return *std::move(files);
}

}  // namespace buildml::launcher
