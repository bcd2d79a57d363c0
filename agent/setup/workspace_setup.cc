#include "agent/setup/workspace_setup.h"

#include <fcntl.h>

#include <climits>
#include <map>

#include "absl/strings/str_cat.h"
#include "agent/compile/folder.h"
#include "agent/host/device_access.h"
#include "agent/os/files.h"
#include "agent/setup/environment.h"
#include "agent/setup/id_token_folder.h"
#include "agent/setup/retry.h"
#include "agent/setup/secrets.h"
#include "agent/workspace/checkout.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// A file or commit that the server no longer has is the job's failure, since no other host could
// get it either.
absl::Status BlameJobIfGone(const absl::Status& status) {
  if (!absl::IsNotFound(status) && !absl::IsOutOfRange(status)) return status;
  return absl::FailedPreconditionError(
      absl::StrCat("the server no longer has it (", status.message(), ")"));
}

absl::string_view Describe(NamedCaches::Origin origin) {
  if (origin == NamedCaches::Origin::kKept) return "is warm";
  return origin == NamedCaches::Origin::kEmpty ? "starts empty"
                                               : "starts as a copy of the protected scope's";
}

// Names a cache for messages as its pipeline does, without the "@" and digest of who may use it
// that the server adds.
std::string CacheAsWritten(const std::string& name) {
  return "the cache " + name.substr(0, name.find('@'));
}

}  // namespace

absl::Status WorkspaceSetup::PlanScripts(const JobView& view) {
  const AttemptSettings& settings = deps_.settings;
  *job_.launch.mutable_stop_grace() = ToProto(settings.stop_grace);
  *job_.launch.mutable_finally_timeout() = ToProto(settings.finally_timeout);
  ASSIGN_OR_RETURN(*job_.launch.mutable_workdir(), view.Workdir(job_));
  job_.launch.set_max_processes(settings.max_processes);
  job_.launch.set_last_free_disk_bytes(settings.last_free_disk.count());
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> WorkspaceSetup::PlanDevicesAndVariables(
    const JobView& view) {
  const auto& granted = job_.assignment.grant().device_ids();
  const std::vector<std::string> ids(granted.begin(), granted.end());
  const absl::StatusOr<DeviceAccess> devices =
      AccessDevices(deps_.reporter.CurrentHost(), ids,
                    {.engine = job_.launch.container().engine(),
                     .rootless = job_.launch.container().rootless(),
                     .privileged = job_.spec().container().privileged(),
                     .from_fork = job_.spec().scope().starts_with(kForkScopePrefix),
                     .names_nodes = !job_.spec().container().devices().empty(),
                     .system_root = deps_.settings.system_root,
                     .tool_timeout = deps_.settings.tool_timeout,
                     .folder = job_.folder.root()});
  if (!devices.ok()) return absl::UnavailableError(devices.status().message());
  for (const std::string& line : devices->notes) note_(line);
  if (!ids.empty()) deps_.reporter.ClaimDevices(ids);
  ASSIGN_OR_RETURN(const auto variables, JobVariables(job_, view, devices->env));
  job_.launch.mutable_env()->insert(variables.begin(), variables.end());
  for (const auto& [name, value] : devices->env) job_.launch.add_device_variables(name);
  return devices->flags;
}

absl::Status WorkspaceSetup::WriteSourceAndInputs() {
  RETURN_IF_ERROR(MakeFolders());
  RETURN_IF_ERROR(WriteSource());
  return WriteInputs();
}

absl::Status WorkspaceSetup::WriteFiles(const JobView& view, const CacheSource& caches) {
  RETURN_IF_ERROR(WriteSourceAndInputs());
  RETURN_IF_ERROR(AttachCaches(view, caches));
  RETURN_IF_ERROR(MakeCompileFolder(job_, deps_.reporter.CurrentHost()));
  RETURN_IF_ERROR(MakeIdTokenFolder(job_, view));
  return WriteSecretFiles(job_, view);
}

absl::Status WorkspaceSetup::MakeFolders() {
  const AttemptFolder& folder = job_.folder;
  RETURN_IF_ERROR(RemoveTree(folder.job()));
  for (const Path& path : {folder.job(), folder.workspace(), folder.inputs(), folder.control(),
                           folder.values_folder(), folder.home(), folder.tmp()}) {
    RETURN_IF_ERROR(MakeFolder(path));
  }
  RETURN_IF_ERROR(WriteFile(folder.control() / "run", job_.spec().script()));
  if (!job_.spec().finally_script().empty()) {
    RETURN_IF_ERROR(WriteFile(folder.control() / "finally", job_.spec().finally_script()));
  }
  if (!job_.spec().steps().empty()) {
    for (const Path& path : {folder.passed_env(), folder.passed_path()}) {
      RETURN_IF_ERROR(WriteFile(path, ""));
      RETURN_IF_ERROR(SetFileMode(path, 0666));
    }
  }
  RETURN_IF_ERROR(WriteFile(folder.values(), ""));
  RETURN_IF_ERROR(WriteFile(folder.summary(), ""));
  // Any user may write these two files, because a script may switch to another user first.
  RETURN_IF_ERROR(SetFileMode(folder.summary(), 0666));
  return SetFileMode(folder.values(), 0666);
}

absl::Status WorkspaceSetup::WriteSource() {
  ASSIGN_OR_RETURN(const PathFilter sources, PathFilter::Parse(job_.spec().sources()));
  const Mirrors::Fetch fetch = [this](const v1::FetchSourceRequest& request, const Path& pack) {
    return FetchPack(request, pack);
  };
  for (const v1::Checkout& checkout : job_.spec().checkouts()) {
    const auto write = [&](const git::Repository& mirror) {
      return WriteCheckout(mirror, checkout, sources, job_.folder.workspace(), deps_.stores.scratch,
                           cancelled_);
    };
    RETURN_IF_ERROR(Annotate(deps_.stores.mirrors.Use(checkout, fetch, cancelled_, write),
                             "the source at " + FilesCommit(checkout).substr(0, 12)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> WorkspaceSetup::FetchPack(
    const v1::FetchSourceRequest& request, const Path& pack) {
  std::vector<std::string> shallow;
  RETURN_IF_ERROR(BlameJobIfGone(Retry(stop_, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Fd file, OpenFile(pack, O_WRONLY | O_CREAT | O_TRUNC));
    const ByteSink write = [&](absl::string_view bytes) { return WriteAll(file.get(), bytes); };
    ASSIGN_OR_RETURN(shallow, deps_.server.FetchSource(request, write, cancelled_));
    return absl::OkStatus();
  })));
  return shallow;
}

absl::Status WorkspaceSetup::WriteInputs() {
  if (job_.spec().inputs().empty()) return absl::OkStatus();
  Bytes downloaded;
  Bytes held;
  const auto& inputs = job_.spec().inputs();
  BatchedDownloads batches(
      {inputs.pointer_begin(), inputs.pointer_end()},
      [this](const BlobSizes& sizes) { return deps_.server.DownloadBatch(sizes, cancelled_); },
      [this](const v1::File& file) { return deps_.stores.blobs.Holds(file.sha256()); });
  for (int index = 0; index < inputs.size(); ++index) {
    RETURN_IF_ERROR(stop_.Check());
    const v1::File& file = inputs[index];
    const absl::StatusOr<bool> fetched = WriteInput(index, batches);
    RETURN_IF_ERROR(Annotate(fetched.status(), "the input " + Printable(file.path())));
    (*fetched ? downloaded : held) += Bytes(file.size());
  }
  job_.launch.set_downloaded_bytes(downloaded.count());
  note_(absl::StrCat(Count(job_.spec().inputs_size(), "input file"), ": ", FormatBytes(downloaded),
                     " downloaded, ", FormatBytes(held), " already on this host"));
  return absl::OkStatus();
}

absl::StatusOr<bool> WorkspaceSetup::WriteInput(int index, BatchedDownloads& batches) {
  const v1::File& file = job_.spec().inputs(index);
  if (!IsContainedPath(file.path())) return absl::InvalidArgumentError("its path is malformed");
  const Path destination = job_.folder.inputs() / file.path();
  if (destination.native().size() >= PATH_MAX) {
    return absl::InvalidArgumentError("its path is too long for this host");
  }
  RETURN_IF_ERROR(MakeFolderInside(job_.folder.inputs(), Path(file.path()).parent_path()));
  if (Exists(destination)) return absl::InvalidArgumentError("another input has its path");
  const BlobStore::Download download = [&](const Path& to) {
    if (const std::string* bytes = batches.Find(index)) return WriteBlob(file, *bytes, to);
    return BlameJobIfGone(
        Retry(stop_, [&] { return deps_.server.Download(file, to, cancelled_); }));
  };
  return deps_.stores.blobs.Get(file, destination, download, cancelled_);
}

absl::Status WorkspaceSetup::AttachCaches(const JobView& view, const CacheSource& caches) {
  // The mounts are sorted by target, so that a cache comes before one inside it.
  std::map<std::string, std::pair<std::string, records::CacheMount>> mounts;
  for (const auto& [name, path] : job_.spec().caches()) {
    const absl::StatusOr<records::CacheMount> mount = PlaceCache(job_, view, path);
    RETURN_IF_ERROR(Annotate(mount.status(), CacheAsWritten(name)));
    if (!mounts.emplace(mount->target(), std::pair(name, *mount)).second) {
      return absl::InvalidArgumentError("two caches have the path " + Printable(path));
    }
  }
  for (const auto& [target, named] : mounts) {
    RETURN_IF_ERROR(Annotate(AttachCache(view, caches, named.first, named.second),
                             CacheAsWritten(named.first)));
  }
  return absl::OkStatus();
}

absl::Status WorkspaceSetup::AttachCache(const JobView& view, const CacheSource& caches,
                                         const std::string& name, records::CacheMount mount) {
  RETURN_IF_ERROR(MakeFolderInside(job_.folder.workspace(), mount.workspace_path()));
  v1::HostCache cache;
  cache.set_repository(job_.spec().repository());
  cache.set_scope(job_.spec().scope());
  cache.set_name(name);
  ASSIGN_OR_RETURN(const NamedCaches::Copy copy,
                   caches ? caches(cache) : deps_.stores.caches.Acquire(cache, cancelled_));
  mount.set_folder(copy.folder);
  *job_.launch.add_caches() = mount;
  note_(absl::StrCat(CacheAsWritten(name), " ", Describe(copy.origin)));
  if (view.has_mounts()) return absl::OkStatus();
  // Like a mount, the link hides any source that was there.
  RETURN_IF_ERROR(RemoveTree(mount.target()));
  return MakeSymlink(copy.folder, mount.target());
}

absl::StatusOr<records::Container> DescribeEngine(Engine& engine, const AttemptSettings& settings,
                                                  const Cancelled& cancelled) {
  const absl::StatusOr<bool> rootless = engine.IsRootless(cancelled);
  RETURN_IF_ERROR(Annotate(rootless.status(), engine.name() + " does not work"));
  records::Container container;
  container.set_engine(engine.name());
  container.set_rootless(*rootless);
  for (const auto& name : engine.MissingControllers()) container.add_missing_controllers(name);
  *container.mutable_engine_timeout() = ToProto(engine.timeout());
  container.set_instance_id(settings.instance_id);
  container.set_state_dir(settings.state_dir);
  for (const int port : settings.open_host_ports) container.add_open_host_ports(port);
  return container;
}

absl::StatusOr<records::Container> DescribeEngine(const AttemptDeps& deps,
                                                  const Cancelled& cancelled) {
  if (deps.engine == nullptr) return absl::UnavailableError("this agent has no container engine");
  return DescribeEngine(*deps.engine, deps.settings, cancelled);
}

}  // namespace buildml::agent
