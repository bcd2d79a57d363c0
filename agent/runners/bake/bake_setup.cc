#include "agent/runners/bake/bake_setup.h"

#include "absl/strings/str_cat.h"
#include "agent/engine/buildkit/bake_file.h"
#include "agent/engine/buildkit/cache_imports.h"
#include "agent/engine/containers/registries.h"
#include "agent/runners/bake/build_logins.h"
#include "agent/runners/bake/builder_setup.h"
#include "agent/runners/bake/pod_builder.h"
#include "agent/setup/logins.h"
#include "common/base/text.h"
#include "common/registry/registry.h"

namespace buildml::agent {
namespace {

// Moves the source to another folder and leaves the workspace empty, so that all that is in it
// after the build is output.
absl::Status MoveSourceAside(Job& job) {
  const Path source = job.folder.job() / "source";
  RETURN_IF_ERROR(RemoveTree(source));
  RETURN_IF_ERROR(Rename(job.folder.workspace(), source));
  job.launch.set_workdir(source);
  return MakeDirectories(job.folder.workspace());
}

absl::Status WriteBakeFile(const Job& job, const Buildx& buildx, const CacheSources& caches,
                           const Path& path) {
  const AttemptFolder& folder = job.folder;
  const BakeFolders folders = {.workspace = job.launch.workdir(),
                               .outputs = folder.workspace(),
                               .inputs = folder.inputs(),
                               .images = folder.images(),
                               .secrets = folder.bake() / "secrets"};
  ASSIGN_OR_RETURN(const BakeFile file, MakeBakeFile(job.assignment, folders, caches));
  for (const std::string& flag : file.needed_flags) {
    if (buildx.HasFlag(flag)) continue;
    return absl::FailedPreconditionError(absl::StrCat("this host's buildx is too old for \"",
                                                      flag.substr(2), "\", and would ignore it"));
  }
  RETURN_IF_ERROR(MakeDirectories(folders.images));
  RETURN_IF_ERROR(MakeDirectories(folders.secrets, 0700));
  for (const auto& [secret, value] : file.secrets) RETURN_IF_ERROR(WriteFile(secret, value, 0600));
  return WriteFile(path, file.json, 0600);
}

void PlanCommand(Job& job, const Buildx& buildx, const Path& file) {
  const Command command = buildx.BakeCommand(DockerConfigFolder(job.folder), job.folder.job());
  records::Bake& bake = *job.launch.mutable_bake();
  bake.mutable_argv()->Add(command.argv.begin(), command.argv.end());
  for (const char* word : {"--progress=plain", "--file", file.c_str(), "--"}) bake.add_argv(word);
  for (const v1::BakeTarget& target : job.spec().bake().targets()) bake.add_argv(target.name());
  auto& env = *job.launch.mutable_env();
  env.insert(command.env.begin(), command.env.end());
  env["TMPDIR"] = job.folder.tmp();
  // KillStrayProcesses finds buildx by this variable, should the supervisor die.
  env["BUILDML_OUTPUT"] = job.folder.values();
}

// Does all of set-up that is not the builder's, and returns the caches that the build imports.
absl::StatusOr<CacheSources> SetUpBuild(Job& job, const AttemptDeps& deps, const Buildx& buildx,
                                        const Note& note, const Interrupt& stop) {
  const v1::BakeSpec& bake = job.spec().bake();
  if (bake.targets().empty()) return absl::InvalidArgumentError("the job has no bake targets");
  for (const std::string& warning : bake.warnings()) note("warning: " + Printable(warning));
  const Path file = job.folder.bake() / "bake.json";
  RETURN_IF_ERROR(MakeDirectories(job.folder.bake(), 0700));
  const registry::LoginSource source = LoginsFromServer(job.assignment, job.folder, deps.server);
  ASSIGN_OR_RETURN(const Logins logins, ObtainBuildLogins(job, source, stop));
  RETURN_IF_ERROR(WriteDockerConfig(DockerConfigFolder(job.folder), logins));
  PlanCommand(job, buildx, file);
  if (HasOutputAtTop(bake)) RETURN_IF_ERROR(MoveSourceAside(job));
  const auto find = [&](const ImageReference& image) {
    return FindDigest(job, source, image, stop);
  };
  const FoundCaches caches = bake.no_cache() ? FoundCaches() : FindCaches(bake, find, note);
  *job.launch.mutable_bake()->mutable_cache() = caches.use;
  RETURN_IF_ERROR(WriteBakeFile(job, buildx, caches.sources, file));
  return caches.sources;
}

}  // namespace

absl::Status SetUpBake(Job& job, const AttemptDeps& deps, const Note& note, const Interrupt& stop) {
  if (deps.builder == nullptr) return absl::UnavailableError("this agent has no Docker");
  Builder& builder = *deps.builder;
  ASSIGN_OR_RETURN(const Buildx buildx, builder.FindBuildx(stop.AsCancelled()));
  ASSIGN_OR_RETURN(const CacheSources caches, SetUpBuild(job, deps, buildx, note, stop));
  RETURN_IF_ERROR(builder.WriteClientId(DockerConfigFolder(job.folder)));
  records::Bake& bake = *job.launch.mutable_bake();
  for (const Path& disk : builder.Disks()) bake.add_disks(disk);
  bake.set_min_free_disk_bytes(builder.settings().min_free_disk.count());
  return SetUpBuilder(job, deps, caches, note, stop);
}

absl::Status SetUpPodBake(Job& job, const AttemptDeps& deps, const Path& folder, const Note& note,
                          const Interrupt& stop) {
  job.launch.set_in_pod(true);
  RETURN_IF_ERROR(MakeDirectories(job.folder.bake(), 0700));
  ASSIGN_OR_RETURN(const Buildx buildx,
                   Buildx::Find("", DockerConfigFolder(job.folder), BuilderSettings().timeout,
                                stop.AsCancelled()));
  RETURN_IF_ERROR(SetUpBuild(job, deps, buildx, note, stop).status());
  return SetUpPodBuilder(job, buildx, folder, stop);
}

}  // namespace buildml::agent
