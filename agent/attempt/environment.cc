#include "agent/attempt/environment.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "agent/attempt/secrets.h"
#include "agent/runners/wrapper.h"
#include "common/base/paths.h"
#include "common/base/program.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// Linux starts no program with a longer "NAME=VALUE".
constexpr Bytes kMaxVariable = KiB(128);

absl::StatusOr<std::string> CleanMountPoint(const std::string& path) {
  const auto refuse = [&path](absl::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat("\"", Printable(path), "\" ", why));
  };
  if (!absl::StartsWith(path, "/")) return refuse("is not an absolute path");
  if (absl::StrContains(path, ':')) return refuse("holds \":\", which engines cannot mount on");
  ASSIGN_OR_RETURN(
      const std::string clean,
      CleanRelativePath(path.substr(std::min(path.find_first_not_of('/'), path.size()))));
  if (clean.empty()) return refuse("would hide the whole image");
  if (absl::StartsWith(clean + "/", "buildml/")) return refuse("is kept for buildml's own files");
  return "/" + clean;
}

absl::Status CheckVariable(const std::string& name, const std::string& value) {
  const auto refuse = [&name](absl::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat("the variable \"", Printable(name), "\" ", why));
  };
  if (name.empty() || absl::ascii_isdigit(name[0]) || !IsMadeOf(name, "_")) {
    return refuse("needs a name of letters, digits and \"_\" that starts with no digit");
  }
  if (absl::StrContains(value, '\0')) return refuse("holds a NUL character");
  if (std::ssize(name) + std::ssize(value) + 2 > kMaxVariable.count()) {
    return refuse("is past the system's limit of " + FormatBytes(kMaxVariable));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> Workdir(const Job& job) {
  if (!job.spec().has_image()) return job.folder.workspace().string();
  const std::string& workdir = job.spec().container().workdir();
  absl::StatusOr<std::string> clean = CleanMountPoint(workdir.empty() ? "/workspace" : workdir);
  if (!clean.ok()) return Annotate(clean.status(), "container.workdir");
  return clean;
}

absl::StatusOr<records::CacheMount> PlaceCache(const Job& job, const std::string& path) {
  const std::string& workdir = job.launch.workdir();
  std::string target = path;
  if (!job.spec().has_image() || !absl::StartsWith(path, "/")) {
    ASSIGN_OR_RETURN(const std::string relative, CleanRelativePath(path));
    target = relative.empty() ? workdir : absl::StrCat(workdir, "/", relative);
  }
  if (job.spec().has_image()) {
    ASSIGN_OR_RETURN(target, CleanMountPoint(target));
  }
  if (absl::StartsWith(workdir + "/", target + "/")) {
    return absl::InvalidArgumentError(
        absl::StrCat("\"", Printable(path), "\" would hold the whole workspace"));
  }
  records::CacheMount mount;
  mount.set_target(target);
  absl::string_view inside = target;
  if (absl::ConsumePrefix(&inside, workdir + "/")) mount.set_workspace_path(std::string(inside));
  return mount;
}

absl::StatusOr<records::SecretFile> PlaceSecretFile(const Job& job, const std::string& path) {
  ASSIGN_OR_RETURN(const records::CacheMount place, PlaceCache(job, path));
  records::SecretFile file;
  file.set_target(place.target());
  file.set_workspace_path(place.workspace_path());
  return file;
}

absl::StatusOr<std::map<std::string, std::string>> JobVariables(
    const Job& job, const std::map<std::string, std::string>& device_variables) {
  const bool on_host = !job.spec().has_image();
  std::map<std::string, std::string> env = {{"CI", "true"}};
  if (on_host) {
    const std::string path = EnvironmentVariable("PATH");
    env["PATH"] = path.empty() ? "/usr/local/bin:/usr/bin:/bin" : path;
    env["HOME"] = job.folder.home();
    env["TMPDIR"] = job.folder.tmp();
    // Else bash looks up the user's login shell, which for a service is one that refuses.
    env["SHELL"] = "/bin/sh";
    env["LANG"] = "C.UTF-8";
  }
  for (const auto& [name, value] : job.spec().env()) env[name] = value;
  for (const v1::SecretUse& secret : job.spec().secrets()) {
    ASSIGN_OR_RETURN(const std::string value, SecretValue(job, secret.name()));
    if (secret.file().empty()) env[secret.name()] = value;
  }
  if (const int parallelism = job.assignment.grant().parallelism(); parallelism > 0) {
    env["MAX_JOBS"] = env["CMAKE_BUILD_PARALLEL_LEVEL"] = absl::StrCat(parallelism);
  }
  env["BUILDML_WORKSPACE"] = job.launch.workdir();
  env["BUILDML_INPUTS"] = on_host ? job.folder.inputs() : kInputsMount;
  env["BUILDML_OUTPUT"] =
      on_host ? job.folder.values() : kValuesMount / job.folder.values().filename();
  for (const auto& [name, value] : device_variables) env[name] = value;
  for (const auto& [name, value] : env) RETURN_IF_ERROR(CheckVariable(name, value));
  return env;
}

}  // namespace buildml::agent
