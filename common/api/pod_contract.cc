#include "common/api/pod_contract.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/api/pod_builder_contract.h"
#include "common/base/paths.h"

namespace buildml::pod_contract {
namespace {

// The clean form of an absolute `path` on which a job may have something mounted.
std::optional<std::string> MountPoint(const std::string& path) {
  if (!path.starts_with('/') || absl::StrContains(path, ':')) return std::nullopt;
  const absl::StatusOr<std::string> clean =
      CleanRelativePath(path.substr(std::min(path.find_first_not_of('/'), path.size())));
  if (!clean.ok() || clean->empty() || IsAtOrUnder(*clean, "buildml")) return std::nullopt;
  return "/" + *clean;
}

std::string WorkdirOf(const v1::JobSpec& spec) {
  return MountPoint(spec.container().workdir()).value_or("/workspace");
}

std::string InSharedFolder(absl::string_view name) {
  return absl::StrCat(kSharedFolder, "/", name);
}

bool IsSecretFile(const Mount& mount) {
  return mount.sub_path.starts_with(InSharedFolder("secrets/"));
}

}  // namespace

std::vector<std::string> JobCommand() {
  // As PID 1, the shell gets only the signals that it traps.
  return {"/bin/sh", "-c",
          absl::StrCat("trap 'exit 143' TERM; until [ -x ", kLinkMount,
                       "/buildml-pod ]; do sleep 0.01 2>/dev/null || sleep 1; done; exec ",
                       kLinkMount, "/buildml-pod start")};
}

std::vector<Mount> JobMounts(const v1::JobSpec& spec) {
  if (spec.has_bake()) {
    return {{.volume = kFilesVolume,
             .sub_path = InSharedFolder(kBuilderFolder),
             .path = kBuilderMount}};
  }
  std::map<std::string, Mount> mounts;
  const auto add = [&mounts](const std::string& name, const std::string& path, bool read_only,
                             const std::string& cache = "") {
    mounts.try_emplace(path, Mount{kFilesVolume, InSharedFolder(name), path, read_only, cache});
  };
  const auto add_own = [&add](const std::string& name, bool read_only) {
    add(name, "/buildml/" + name, read_only);
  };
  const std::string workdir = WorkdirOf(spec);
  const auto add_at = [&](const std::string& name, const std::string& path, bool read_only,
                          const std::string& cache) {
    const auto target = MountPoint(path.starts_with('/') ? path : absl::StrCat(workdir, "/", path));
    if (target && !IsAtOrUnder(workdir, *target)) add(name, *target, read_only, cache);
  };

  mounts[kLinkMount] = {.volume = kLinkVolume, .path = kLinkMount, .read_only = true};
  add("workspace", workdir, false);
  for (const char* name : {"home", "inputs", "output"}) add_own(name, false);
  add_own("control", true);
  if (!spec.id_tokens().empty()) add_own("id-tokens", true);
  if (spec.has_compile()) {
    add_own("compile", true);
    add_own("compile/shared", false);
  }
  int count = 0;
  for (const auto& [name, path] :
       std::map<std::string, std::string>(spec.caches().begin(), spec.caches().end())) {
    add_at(absl::StrCat("caches/", count++), path, false, name);
  }
  count = 0;
  for (const v1::SecretUse& secret : spec.secrets()) {
    if (!secret.file().empty()) add_at(absl::StrCat("secrets/", count++), secret.file(), true, "");
  }

  std::vector<Mount> sorted;
  sorted.reserve(mounts.size());
  for (auto& [path, mount] : mounts) sorted.push_back(std::move(mount));
  return sorted;
}

std::vector<std::string> PrepareCommand(const v1::JobSpec& spec, bool agent_is_root) {
  const std::vector<Mount> mounts = JobMounts(spec);
  if (agent_is_root && std::ranges::none_of(mounts, IsSecretFile)) return {};
  // An argument that ends with "/" is a folder, and any other is an empty file.
  std::vector<std::string> command = {
      "/bin/sh", "-ec",
      R"sh(cd "$0"; for p; do mkdir -p "${p%/*}"; [ -d "$p" ] || : >>"$p"; done)sh", kFilesMount};
  const std::string workdir = WorkdirOf(spec);
  for (const Mount& mount : mounts) {
    if (mount.sub_path.empty()) continue;
    const char* const end = IsSecretFile(mount) ? "" : "/";
    command.push_back(mount.sub_path + end);
    if (absl::string_view inside = mount.path; absl::ConsumePrefix(&inside, workdir + "/")) {
      command.push_back(absl::StrCat(InSharedFolder("workspace/"), inside, end));
    }
  }
  return command;
}

}  // namespace buildml::pod_contract
