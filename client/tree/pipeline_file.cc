#include "client/tree/pipeline_file.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/subprocess.h"

namespace buildml::client {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<Path> FolderOfFile(const Path& typed, const Path& current) {
  const Path file = current / typed;
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  Path folder = error ? Path() : fs::canonical(file.parent_path(), error);
  if (error) {
    return absl::NotFoundError(absl::StrCat("cannot read ", typed.string(), ": ", error.message()));
  }
  if (!fs::is_regular_file(status)) {
    return absl::InvalidArgumentError(absl::StrCat(
        typed.string(), " is not a file; name a pipeline, such as .buildml/wheels.yml"));
  }
  return folder;
}

// Fills in `top` and `git` if `folder` is in a git work tree.
absl::Status FindWorkTree(const Path& folder, PipelineFile& file) {
  const absl::StatusOr<Output> said = Run(
      {.argv = {"git", "rev-parse", "--show-toplevel", "--absolute-git-dir", "--git-common-dir"},
       .env = {{"LC_ALL", "C"}},
       .directory = folder});
  // Git is not installed, and validating works without it.
  if (absl::IsNotFound(said.status())) return absl::OkStatus();
  RETURN_IF_ERROR(said.status());
  if (absl::StrContains(said->err, "not a git repository (or any")) return absl::OkStatus();
  const std::vector<std::string> lines = absl::StrSplit(said->out, '\n', absl::SkipEmpty());
  if (said->exit_code != 0 || lines.size() != 3) {
    return absl::FailedPreconditionError(absl::StrCat("git cannot use the repository around ",
                                                      folder.string(), ": ",
                                                      absl::StripAsciiWhitespace(said->err)));
  }
  file.top = lines[0];
  file.git = {.own = lines[1], .common = folder / lines[2]};
  return absl::OkStatus();
}

Path TopOutsideGit(const Path& folder, const Path& current) {
  for (Path above = folder; above.has_relative_path(); above = above.parent_path()) {
    if (above.filename() == ".buildml") return above.parent_path();
  }
  return IsAtOrUnder(folder.string(), current.string()) ? current : folder;
}

}  // namespace

absl::StatusOr<PipelineFile> PipelineFile::Locate(const Path& typed, const Path& current) {
  ASSIGN_OR_RETURN(const Path folder, FolderOfFile(typed, current));
  PipelineFile file = {.current = current};
  RETURN_IF_ERROR(FindWorkTree(folder, file));
  if (!file.git) file.top = TopOutsideGit(folder, current);
  file.path = (folder / typed.filename()).lexically_relative(file.top);
  return file;
}

absl::StatusOr<std::vector<std::string>> PipelineFile::Validate(
    const std::map<std::string, std::string>& params, const pipeline::Limits& limits,
    const pipeline::AssumedValues& assumed) const {
  const pipeline::FileReader read = [&](const std::string& name) {
    return ReadFile(top / name, limits.file_size);
  };
  absl::StatusOr<std::vector<std::string>> jobs =
      pipeline::Validate(path, read, params, limits, assumed);
  if (!jobs.ok()) return WithUserPaths(jobs.status());
  return jobs;
}

absl::Status PipelineFile::WithUserPaths(const absl::Status& status) const {
  const bool nested =
      IsAtOrUnder(current.string(), top.string()) || IsAtOrUnder(top.string(), current.string());
  std::vector<std::string> lines = absl::StrSplit(status.message(), '\n');
  for (std::string& line : lines) {
    const size_t colon = line.find(':');
    if (colon == 0 || colon == std::string::npos) continue;
    const Path file = top / line.substr(0, colon);
    if (!Exists(file)) continue;
    line.replace(0, colon, nested ? file.lexically_relative(current) : file);
  }
  return {status.code(), absl::StrJoin(lines, "\n")};
}

}  // namespace buildml::client
