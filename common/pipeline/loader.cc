#include "common/pipeline/loader.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/paths.h"
#include "common/base/text.h"
#include "common/pipeline/field.h"
#include "common/pipeline/matrix_file.h"
#include "common/pipeline/references.h"
#include "common/pipeline/yaml.h"

namespace buildml::pipeline {
namespace {

constexpr size_t kMostFiles = 100;

absl::StatusOr<std::string> ResolveUse(const std::string& caller, const std::string& written) {
  if (!absl::StartsWith(written, "./") && !absl::StartsWith(written, "../")) {
    return Refuse(written, "is not a path from this file; write it as in \"./build.yml\"");
  }
  std::string path = (std::filesystem::path(caller).parent_path() / written).lexically_normal();
  if (!IsContainedPath(path) || path == ".") {
    return Refuse(written, "is not a file inside the repository");
  }
  return path;
}

// The path of a matrix file, which is written from the top of the repository or as `uses` is.
absl::StatusOr<std::string> ResolveMatrixFile(const std::string& pipeline,
                                              const std::string& written) {
  if (absl::StartsWith(written, "./") || absl::StartsWith(written, "../")) {
    return ResolveUse(pipeline, written);
  }
  if (!IsContainedPath(written)) return Refuse(written, "is not a file inside the repository");
  return written;
}

// Whether the pipeline is to blame for a file that cannot be read, and not whatever serves it.
bool IsAuthorsFault(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsInvalidArgument(status) || absl::IsOutOfRange(status);
}

class Loader {
 public:
  Loader(const FileReader& read, const Limits& limits, Diagnostics& diagnostics)
      : read_(read), limits_(limits), diagnostics_(diagnostics) {}

  Files Load(const std::string& path) {
    PipelineFile& file = Add(path);
    if (const absl::StatusOr<std::string> text = read_(path); text.ok()) {
      Fill(file, *text);
    } else {
      diagnostics_.Abort(text.status());
    }
    return std::move(files_);
  }

 private:
  PipelineFile& Add(const std::string& path) {
    PipelineFile& file = *files_.emplace_back(std::make_shared<PipelineFile>());
    file.path = path;
    return file;
  }

  void Fill(PipelineFile& file, const std::string& text) {
    const WorkLabel label({.file = file.path});
    Define(ReadYaml(text, &file.path, limits_.file_size, diagnostics_), file, diagnostics_);
    open_.push_back(file.path);
    for (JobDefinition& job : file.jobs) {
      if (const Value* path = MatrixFilePath(job.matrix)) {
        const Value content = ReadMatrixFile(file, Field(*path, "matrix.file", diagnostics_));
        job.matrix = MergeMatrixFile(job.matrix, content, diagnostics_);
        job.has_matrix_file = true;
      }
      if (job.is_call()) job.callee = Use(file, Field(job.uses, "uses", diagnostics_));
    }
    open_.pop_back();
    CheckReferences(file, diagnostics_);
  }

  const PipelineFile* Use(const PipelineFile& caller, const Field& uses) {
    const std::optional<std::string> path =
        uses.Parse([&caller](const std::string& text) { return ResolveUse(caller.path, text); });
    if (!path) return nullptr;
    if (const auto start = std::ranges::find(open_, *path); start != open_.end()) {
      uses.Fail(absl::StrCat("these files use each other in a cycle: ",
                             absl::StrJoin(start, open_.end(), " -> "), " -> ", *path));
      return nullptr;
    }
    if (const auto found = callees_.find(*path); found != callees_.end()) return found->second;
    if (!HasRoomFor(uses)) return nullptr;
    const PipelineFile*& callee = callees_[*path];
    const absl::StatusOr<std::string> text = read_(*path);
    if (text.ok()) {
      PipelineFile& file = Add(*path);
      Fill(file, *text);
      // A file with no jobs has had an error, and checking calls against it would only add noise.
      if (!file.jobs.empty()) callee = &file;
    } else {
      ReportUnread(uses, *path, text.status());
    }
    return callee;
  }

  // The content of the file that `field` names; unknown after an error.
  Value ReadMatrixFile(PipelineFile& pipeline, const Field& field) {
    const std::optional<std::string> path = field.Parse(
        [&pipeline](const std::string& text) { return ResolveMatrixFile(pipeline.path, text); });
    if (!path) return Value::Unknown();
    if (const auto found = matrices_.find(*path); found != matrices_.end()) return found->second;
    if (!HasRoomFor(field)) return Value::Unknown();
    Value& content = matrices_[*path] = Value::Unknown();
    if (const absl::StatusOr<std::string> text = read_(*path); text.ok()) {
      content = ReadYaml(*text, &pipeline.matrix_files.emplace_back(*path), limits_.file_size,
                         diagnostics_);
    } else {
      ReportUnread(field, *path, text.status());
    }
    return content;
  }

  // Whether the file that `field` names is within the limit on files. Reports it if not.
  bool HasRoomFor(const Field& field) const {
    if (callees_.size() + matrices_.size() + 1 < kMostFiles) return true;
    field.Fail(absl::StrCat("a pipeline is limited to ", kMostFiles, " files"));
    return false;
  }

  void ReportUnread(const Field& field, const std::string& path, const absl::Status& status) {
    if (IsAuthorsFault(status)) {
      field.Fail(absl::StrCat("cannot read ", Quote(path), ": ", status.message()));
    } else {
      diagnostics_.Abort(status);
    }
  }

  const FileReader& read_;
  const Limits& limits_;
  Diagnostics& diagnostics_;
  Files files_;
  std::map<std::string, const PipelineFile*> callees_;
  std::map<std::string, Value> matrices_;  // The content of matrix files, by path.
  std::vector<std::string> open_;          // The chain of files being read.
};

}  // namespace

Files LoadFiles(const std::string& path, const FileReader& read, const Limits& limits,
                Diagnostics& diagnostics) {
  return Loader(read, limits, diagnostics).Load(path);
}

}  // namespace buildml::pipeline
