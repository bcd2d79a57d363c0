#include "agent/setup/secrets.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "agent/setup/environment.h"
#include "common/base/paths.h"
#include "common/base/text.h"
#include "common/pipeline/fill_in.h"

namespace buildml::agent {
namespace {

absl::Status CheckIsFree(const records::Launch& launch, const std::string& target) {
  const std::string quoted = absl::StrCat("\"", Printable(target), "\"");
  for (const records::SecretFile& other : launch.secret_files()) {
    if (IsAtOrUnder(other.target(), target) || IsAtOrUnder(target, other.target())) {
      return absl::InvalidArgumentError(quoted + " clashes with another secret's file");
    }
  }
  for (const records::CacheMount& cache : launch.caches()) {
    if (IsAtOrUnder(cache.target(), target)) {
      return absl::InvalidArgumentError(quoted + " holds a cache");
    }
  }
  return absl::OkStatus();
}

// Writes `content` at `path` in the workspace. As a mount would, it replaces any source there.
absl::Status PutInWorkspace(const Job& job, const Path& path, absl::string_view content) {
  RETURN_IF_ERROR(MakeFolderInside(job.folder.workspace(), path.parent_path()));
  RETURN_IF_ERROR(RemoveTree(job.folder.workspace() / path));
  return WriteFile(job.folder.workspace() / path, content, 0400);
}

absl::Status WriteSecretFile(Job& job, const JobView& view, const std::string& path,
                             const std::string& value) {
  ASSIGN_OR_RETURN(records::SecretFile file, PlaceSecretFile(job, view, path));
  RETURN_IF_ERROR(CheckIsFree(job.launch, file.target()));
  if (!file.workspace_path().empty()) {
    // For a container, writes only an empty file to mount on, so that the mount point cannot be a
    // symlink from the source.
    RETURN_IF_ERROR(PutInWorkspace(job, file.workspace_path(), view.has_mounts() ? "" : value));
  }
  if (view.has_mounts()) {
    file.set_source(job.folder.secrets() / absl::StrCat(job.launch.secret_files_size()));
    RETURN_IF_ERROR(MakeDirectories(job.folder.secrets(), 0700));
    RETURN_IF_ERROR(WriteFile(file.source(), value));
    // Any user of the container may read the file. On the host, the folder keeps others out.
    RETURN_IF_ERROR(SetFileMode(file.source(), 0444));
  }
  *job.launch.add_secret_files() = file;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> SecretValue(const Job& job, const std::string& name) {
  const auto value = job.assignment.secrets().find(name);
  if (value != job.assignment.secrets().end()) return value->second;
  return absl::FailedPreconditionError(
      absl::StrCat("the server no longer has the secret ", Printable(name)));
}

std::set<std::string> SecretsOfSteps(const v1::JobSpec& spec) {
  std::set<std::string> names;
  for (const v1::Step& step : spec.steps()) {
    for (const auto& [variable, expression] : step.env_expressions()) {
      for (const pipeline::Reference& reference : pipeline::ReferencesIn(expression)) {
        if (reference.context == pipeline::Context::kSecrets) names.insert(reference.path[0]);
      }
    }
  }
  return names;
}

absl::Status WriteSecretFiles(Job& job, const JobView& view) {
  if (job.assignment.helper()) return absl::OkStatus();
  for (const v1::SecretUse& secret : job.spec().secrets()) {
    if (secret.file().empty()) continue;
    ASSIGN_OR_RETURN(const std::string value, SecretValue(job, secret.name()));
    RETURN_IF_ERROR(
        Annotate(WriteSecretFile(job, view, secret.file(), value), "the secret " + secret.name()));
  }
  return absl::OkStatus();
}

}  // namespace buildml::agent
