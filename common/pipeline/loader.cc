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
    PipelineFile& file = *files_.emplace_back(std::make_unique<PipelineFile>());
    file.path = path;
    return file;
  }

  void Fill(PipelineFile& file, const std::string& text) {
    Define(ReadYaml(text, &file.path, limits_.file_size, diagnostics_), file, diagnostics_);
    open_.push_back(file.path);
    for (JobDefinition& job : file.jobs) {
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
    if (callees_.size() + 1 == kMostFiles) {
      uses.Fail(absl::StrCat("a pipeline is limited to ", kMostFiles, " files"));
      return nullptr;
    }
    const PipelineFile*& callee = callees_[*path];
    const absl::StatusOr<std::string> text = read_(*path);
    if (text.ok()) {
      PipelineFile& file = Add(*path);
      Fill(file, *text);
      // A file with no jobs has had an error, and checking calls against it would only add noise.
      if (!file.jobs.empty()) callee = &file;
    } else if (IsAuthorsFault(text.status())) {
      uses.Fail(absl::StrCat("cannot read ", Quote(*path), ": ", text.status().message()));
    } else {
      diagnostics_.Abort(text.status());
    }
    return callee;
  }

  const FileReader& read_;
  const Limits& limits_;
  Diagnostics& diagnostics_;
  Files files_;
  std::map<std::string, const PipelineFile*> callees_;
  std::vector<std::string> open_;  // The chain of files being read.
};

}  // namespace

Files LoadFiles(const std::string& path, const FileReader& read, const Limits& limits,
                Diagnostics& diagnostics) {
  return Loader(read, limits, diagnostics).Load(path);
}

}  // namespace buildml::pipeline
