// The `init` command: a first pipeline for the Python project in the current folder.

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "client/commands/commands.h"
#include "client/tree/ignore_file.h"
#include "client/tree/pipeline_file.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/pipeline/pipeline.h"

namespace buildml::client {
namespace {

constexpr char kFirstPipeline[] = ".buildml/wheel.yml";
constexpr std::array kProjectFiles = {"pyproject.toml", "setup.py"};
constexpr std::array kTestFolders = {"tests", "test"};
constexpr std::array kPytestFiles = {"conftest.py", "pyproject.toml", "pytest.ini", "setup.cfg",
                                     "tox.ini"};

// The template of a first pipeline, in which "$$" is a dollar sign.
constexpr char kFirstPipelineText[] = R"(version: 1
on: [push, pull_request]

jobs:
  build:
    image: &image "$0"
    runs_on: {cpus: 1}
    # With `sources`, a list of the paths that the build reads, no other change rebuilds the wheel.
$1    compile: true   # Native code is compiled once, across commits and hosts.
    run: python3 -m pip wheel --no-deps --wheel-dir dist $2
    outputs: ["dist/*.whl"]
    wheel: true

  test:
    needs: [build]
    image: *image
    # For a GPU, add runs_on: {accelerator: {kind: cuda}}
    # The package's source is left out, so that the installed wheel is what gets imported.
    sources: [$3]
    env: {PIP_BREAK_SYSTEM_PACKAGES: 1, PIP_ROOT_USER_ACTION: ignore}
    run: |
      python3 -m pip install "$$BUILDML_INPUTS"/build/dist/*.whl$4
)";

struct InitFlags {
  std::string image = "docker.io/library/python:3.12";
};

// Whether `text` means the same to YAML, a path pattern and the shell.
bool NeedsNoEscapes(absl::string_view text) { return IsMadeOf(text, "._-/:@+"); }

// The `names` that are in `folder`.
template <typename Names>
std::vector<Path> PresentIn(const Path& folder, const Names& names) {
  std::vector<Path> present;
  for (const char* name : names) {
    if (Exists(folder / name)) present.emplace_back(name);
  }
  return present;
}

// The text of the first pipeline. `project` is the project's folder, relative to the tree's `top`.
std::string FirstPipeline(const Path& top, const Path& project, const std::string& image) {
  const std::string folder = project.empty() ? "." : "./" + project.string();
  const std::vector<Path> tests = PresentIn(top / project, kTestFolders);
  std::vector<std::string> sources;
  std::string check;
  if (!tests.empty()) {
    std::vector<Path> read = PresentIn(top / project, kPytestFiles);
    read.insert(read.begin(), tests.front());
    for (const Path& path : read) sources.push_back('"' + (project / path).string() + '"');
    check = absl::StrCat(" pytest\n      ", project.empty() ? "" : "cd " + folder + " && ",
                         "python3 -m pytest ", tests.front().string());
  }
  return absl::Substitute(kFirstPipelineText, image,
                          Exists(top / ".gitmodules") ? "    submodules: recursive\n" : "", folder,
                          absl::StrJoin(sources, ", "), check);
}

// The folder to suggest for a run's outputs: `out`, unless git does not ignore what is in it.
std::string OutputFolder(const PipelineFile& marker) {
  std::error_code error;
  const bool is_free =
      !Exists(marker.current / "out") || std::filesystem::is_empty(marker.current / "out", error);
  return is_free || IsIgnoredFolder(marker, "out") ? "out" : "buildml-out";
}

absl::StatusOr<Exit> InitCommand(const Options& options, const InitFlags& flags, Console& console) {
  if (!NeedsNoEscapes(flags.image)) {
    return absl::InvalidArgumentError(absl::StrCat("--image: '", flags.image, "' is not an image"));
  }
  std::error_code error;
  const Path current = std::filesystem::current_path(error);
  const std::vector<Path> markers = PresentIn(current, kProjectFiles);
  if (error || markers.empty()) {
    return absl::FailedPreconditionError(
        "there is no pyproject.toml or setup.py here; run `init` in a Python project's folder");
  }
  ASSIGN_OR_RETURN(const PipelineFile marker, PipelineFile::Locate(markers.front(), current));
  const Path project = Path(marker.path).parent_path();
  if (!NeedsNoEscapes(project.string())) {
    return absl::InvalidArgumentError(absl::StrCat(
        "`init` cannot name the folder '", project.string(),
        "' in a pipeline; it takes only letters, digits and . _ - + : @ in a project's path"));
  }
  const Path file = marker.top / kFirstPipeline;
  const std::string shown = file.lexically_relative(current);
  if (Exists(file)) {
    return absl::AlreadyExistsError(absl::StrCat(shown, " exists; rename or delete it first"));
  }
  std::string text = FirstPipeline(marker.top, project, flags.image);
  RETURN_IF_ERROR(
      pipeline::Validate(kFirstPipeline, [&text](const std::string&) { return text; }, {})
          .status());
  RETURN_IF_ERROR(MakeDirectories(file.parent_path()));
  ASSIGN_OR_RETURN(const Fd created, OpenFile(file, O_WRONLY | O_CREAT | O_EXCL));
  RETURN_IF_ERROR(WriteAll(created.get(), text));
  const std::string outputs = OutputFolder(marker);
  std::string done = "wrote " + shown;
  if (!IsIgnoredFolder(marker, outputs)) {
    const absl::Status added = IgnoreFolder(current, outputs);
    if (added.ok()) {
      absl::StrAppend(&done, " and added /", outputs, "/ to .gitignore");
    } else {
      console.Note(absl::StrCat("warning: ", added.message(), "; have git ignore ", outputs,
                                "/, or the next run takes its files for source"));
    }
  }
  return Report(options, console, Json().With("file", Json(shown)),
                absl::StrCat(done, "; try it with: buildctl-ml run ", shown, " -o ", outputs));
}

}  // namespace

void AddInitCommand(const Command& root, Options& options) {
  const auto flags = std::make_shared<InitFlags>();
  const Command init = root.Add("init", "Write a first pipeline for the Python project here",
                                Bind(InitCommand, options, flags));
  init.Text("--image", "IMAGE", flags->image,
            absl::StrCat("An image with python3 and pip (default ", flags->image, ")"));
  init.Switch("--json", options.json, "Print JSON");
}

}  // namespace buildml::client
