// The `import` command: a pipeline from a GitHub Actions workflow or a Buildkite pipeline.

#include "client/import/import.h"

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/commands/commands.h"
#include "client/tree/pipeline_file.h"
#include "common/base/paths.h"
#include "common/base/status.h"
#include "common/base/subprocess.h"
#include "common/base/text.h"

namespace buildml::client {
namespace {

struct ImportFlags {
  std::string image;
  bool on_host = false;
  bool force = false;
  bool dry_run = false;
};

// Outside git, a workflow's repository is the folder that holds its .github or .buildkite.
absl::StatusOr<PipelineFile> LocateImport(const Path& typed, const Path& current) {
  ASSIGN_OR_RETURN(PipelineFile file, PipelineFile::Locate(typed, current));
  const Path whole = file.top / file.path;
  for (Path above = whole; !file.git && above.has_relative_path(); above = above.parent_path()) {
    if (above.filename() == ".github" || above.filename() == ".buildkite") {
      file.top = above.parent_path();
      file.path = whole.lexically_relative(file.top);
      break;
    }
  }
  return file;
}

absl::StatusOr<importer::Request> ImportRequest(const Options& options, const ImportFlags& flags,
                                                const PipelineFile& file) {
  importer::Request request{
      .file = file.path,
      .output = absl::StrCat(".buildml/", Path(file.path).stem().string(), ".yml"),
      .repository = options.repository,
      .image = flags.image,
      .on_host = flags.on_host,
      .read = [top = file.top](const std::string& path) -> absl::StatusOr<std::string> {
        std::error_code error;
        if (!std::filesystem::is_regular_file(top / path, error)) {
          return absl::NotFoundError(absl::StrCat("there is no file ", path));
        }
        return ReadFile(top / path, pipeline::Limits().file_size);
      }};
  if (!options.output.empty()) {
    std::error_code error;
    const Path output = std::filesystem::weakly_canonical(file.current / options.output, error);
    request.output = output.lexically_relative(file.top);
    if (error || !IsContainedPath(request.output) ||
        (output.extension() != ".yml" && output.extension() != ".yaml")) {
      return absl::InvalidArgumentError(
          absl::StrCat("--output: name a .yml file under ", file.top.string()));
    }
  }
  if (!request.repository.empty() &&
      importer::RepositoryOfRemote("host:" + request.repository) != request.repository) {
    return absl::InvalidArgumentError("--repository: write OWNER/NAME, as on GitHub");
  }
  if (request.repository.empty() && file.git) {
    const absl::StatusOr<Output> said =
        Run({.argv = {"git", "config", "remote.origin.url"}, .directory = file.top});
    if (said.ok()) request.repository = importer::RepositoryOfRemote(said->out);
  }
  if (file.git) {
    const absl::StatusOr<Output> said =
        Run({.argv = {"git", "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"},
             .directory = file.top});
    if (said.ok())
      request.default_branch = std::string(
          absl::StripPrefix(absl::StripAsciiWhitespace(said->out), "refs/remotes/origin/"));
  }
  return request;
}

// A path in the repository, as the user's editor can open it.
std::string ShownPath(const PipelineFile& file, const std::string& path) {
  const Path whole = file.top / path;
  return IsAtOrUnder(file.current.string(), file.top.string())
             ? whole.lexically_relative(file.current)
             : whole;
}

// Writes every file or, if one exists with other text and `force` is not given, none.
absl::Status WriteImport(const importer::Result& result, const PipelineFile& file,
                         const ImportFlags& flags) {
  std::vector<std::string> changed;
  std::vector<std::string> in_the_way;
  for (const auto& [path, text] : result.files) {
    if (path == file.path) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, " would replace its own source; choose another name with --output"));
    }
    std::error_code error;
    const bool exists =
        std::filesystem::exists(std::filesystem::symlink_status(file.top / path, error));
    if (exists && ReadFile(file.top / path).value_or("") == text) continue;
    changed.push_back(path);
    if (exists) in_the_way.push_back(ShownPath(file, path));
  }
  if (!in_the_way.empty() && !flags.force) {
    return absl::AlreadyExistsError(absl::StrCat(
        "nothing was written, since this would replace ", absl::StrJoin(in_the_way, ", "),
        "; allow that with --force, or name a file in another folder with --output"));
  }
  for (const std::string& path : changed) {
    RETURN_IF_ERROR(MakeDirectories((file.top / path).parent_path()));
    RETURN_IF_ERROR(WriteFileDurably(file.top / path, result.files.at(path)));
  }
  return absl::OkStatus();
}

std::string KindName(importer::Finding::Kind kind) {
  if (kind == importer::Finding::Kind::kTodo) return "todo";
  return kind == importer::Finding::Kind::kLeftOut ? "left out" : "note";
}

absl::StatusOr<Exit> ImportCommand(const Options& options, const ImportFlags& flags,
                                   Console& console) {
  std::error_code error;
  const Path current = std::filesystem::current_path(error);
  ASSIGN_OR_RETURN(const PipelineFile file, LocateImport(options.file, current));
  ASSIGN_OR_RETURN(const importer::Request request, ImportRequest(options, flags, file));
  const absl::StatusOr<importer::Result> result = importer::Import(request);
  if (!result.ok()) return file.WithUserPaths(result.status());
  if (!flags.dry_run) RETURN_IF_ERROR(WriteImport(*result, file, flags));

  const auto shown = [&](const std::string& path) -> std::string { return ShownPath(file, path); };
  std::vector<std::string> lines;
  std::vector<Json> findings;
  for (const importer::Finding& finding : result->findings) {
    lines.push_back(absl::StrCat(shown(finding.file), ":", finding.line, ": ",
                                 KindName(finding.kind), ": ", finding.text));
    findings.push_back(Json()
                           .With("file", Json(shown(finding.file)))
                           .With("line", Json(int64_t{finding.line}))
                           .With("kind", Json(KindName(finding.kind)))
                           .With("text", Json(finding.text)));
  }
  std::vector<std::string> files;
  files.reserve(result->files.size());
  for (const auto& [path, text] : result->files) files.push_back(shown(path));
  lines.push_back(
      absl::StrCat(flags.dry_run ? "would write " : "wrote ", absl::StrJoin(files, ", ")));
  if (!result->secrets.empty())
    lines.push_back("it needs the secrets " + absl::StrJoin(result->secrets, ", "));
  if (!result->grants.empty())
    lines.push_back("it needs the grants " + absl::StrJoin(result->grants, ", "));
  if (result->failing_steps > 0) {
    lines.push_back(absl::StrCat(Count(result->failing_steps, "step"),
                                 " marked TODO(import) will fail until you mend ",
                                 result->failing_steps == 1 ? "it" : "them"));
  }
  if (!flags.dry_run && result->validity.ok()) {
    lines.push_back("see its jobs with: buildctl-ml plan " + shown(request.output));
  }
  for (const std::string& line : options.json ? std::vector<std::string>() : lines) {
    console.Print(Printable(line) + "\n");
  }
  if (options.json) {
    console.Print(Json()
                      .With("file", Json(shown(request.output)))
                      .With("files", Json::Array(files))
                      .With("findings", Json(findings))
                      .With("failing_steps", Json(int64_t{result->failing_steps}))
                      .With("secrets", Json::Array(result->secrets))
                      .With("grants", Json::Array(result->grants))
                      .With("valid", Json(result->validity.ok()))
                      .Document());
  }
  if (result->validity.ok()) return Exit::kSuccess;
  console.Note(absl::StrCat("the pipeline is not valid yet:\n",
                            file.WithUserPaths(result->validity).message()));
  return Exit::kRunFailed;
}

}  // namespace

void AddImportCommand(const Command& root, Options& options) {
  const auto flags = std::make_shared<ImportFlags>();
  const Command command =
      root.Add("import", "Make a pipeline from a GitHub Actions workflow or a Buildkite pipeline",
               Bind(ImportCommand, options, flags));
  command.Text("FILE", "", options.file, "The workflow or the pipeline").Required();
  command.Text(
      "-o,--output", "FILE", options.output,
      "The pipeline to write (default .buildml/NAME.yml); the files it needs go beside it");
  command.Text("--repository", "OWNER/NAME", options.repository,
               "The repository on GitHub (default: that of the remote origin)");
  const Flag image =
      command.Text("--image", "IMAGE", flags->image, "The image for jobs that name no container");
  command.Switch("--on-host", flags->on_host, "Run jobs that name no container on the agent's host")
      .Excludes(image);
  command.Switch("--force", flags->force, "Replace files that exist");
  command.Switch("--dry-run", flags->dry_run, "List the findings, and write nothing");
  command.Switch("--json", options.json, "Print JSON");
}

}  // namespace buildml::client
