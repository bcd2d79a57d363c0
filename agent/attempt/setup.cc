#include "agent/attempt/setup.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <map>

#include "absl/strings/str_cat.h"
#include "agent/attempt/bake_setup.h"
#include "agent/attempt/environment.h"
#include "agent/attempt/image.h"
#include "agent/attempt/retry.h"
#include "agent/attempt/secrets.h"
#include "agent/host/device_access.h"
#include "agent/snapshot/snapshot.h"
#include "agent/state/files.h"
#include "agent/workspace/checkout.h"
#include "common/api/terms.h"
#include "common/api/times.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

// What the server no longer has, no other host could get either.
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

// The server adds "@" and a digest of who may use the cache to the name in the pipeline.
std::string CacheAsWritten(const std::string& name) {
  return "the cache " + name.substr(0, name.find('@'));
}

class Preparer {
 public:
  Preparer(Job& job, const Services& services, const Note& note, const Interrupt& stop)
      : job_(job), services_(services), note_(note), stop_(stop), cancelled_(stop.AsCancelled()) {}

  absl::Status Run() {
    if (job_.spec().has_bake()) return PrepareBake();
    RETURN_IF_ERROR(Plan());
    if (!job_.spec().has_image()) return WriteFiles();
    std::atomic<bool> failed = false;
    auto image = std::async(std::launch::async, [&] {
      return ObtainImage(job_.assignment, job_.folder, services_, note_,
                         [&] { return failed || stop_.raised(); });
    });
    const absl::Status written = WriteFiles();
    failed = !written.ok();
    const absl::StatusOr<LocalImage> obtained = image.get();
    RETURN_IF_ERROR(written);
    RETURN_IF_ERROR(obtained.status());
    const std::string& user = job_.spec().container().user();
    job_.launch.mutable_container()->set_image_id(obtained->id);
    job_.launch.mutable_container()->set_user(user.empty() ? obtained->user : user);
    for (const std::string& path : HiddenWorkspaces(obtained->workspaces, job_.launch.workdir())) {
      note_(absl::StrCat("this job's workspace hides the files that commit_image left in ", path,
                         "; to see them, set container.workdir to another folder"));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status PrepareBake() {
    *job_.launch.mutable_stop_grace() = ToProto(services_.settings.stop_grace);
    job_.launch.set_workdir(job_.folder.workspace());
    RETURN_IF_ERROR(MakeFolders());
    RETURN_IF_ERROR(WriteSource());
    RETURN_IF_ERROR(WriteInputs());
    return SetUpBake(job_, services_, note_, stop_);
  }

  // The quick part, which can refuse a job before anything is fetched for it.
  absl::Status Plan() {
    const AttemptSettings& settings = services_.settings;
    *job_.launch.mutable_stop_grace() = ToProto(settings.stop_grace);
    *job_.launch.mutable_finally_timeout() = ToProto(settings.finally_timeout);
    ASSIGN_OR_RETURN(*job_.launch.mutable_workdir(), Workdir(job_));
    job_.launch.set_max_processes(settings.max_processes);
    job_.launch.set_last_free_disk_bytes(settings.last_free_disk.count());
    RETURN_IF_ERROR(job_.spec().has_image() ? PlanEngine(*job_.launch.mutable_container())
                                            : PlanHostJob());
    const auto& ids = job_.assignment.grant().device_ids();
    const absl::StatusOr<DeviceAccess> devices =
        AccessDevices(services_.reporter.CurrentHost(), {ids.begin(), ids.end()},
                      {.engine = job_.launch.container().engine(),
                       .rootless = job_.launch.container().rootless(),
                       .privileged = job_.spec().container().privileged(),
                       .system_root = settings.system_root});
    if (!devices.ok()) return absl::UnavailableError(devices.status().message());
    if (job_.launch.has_container()) {
      job_.launch.mutable_container()->mutable_device_flags()->Add(devices->flags.begin(),
                                                                   devices->flags.end());
    }
    ASSIGN_OR_RETURN(const auto variables, JobVariables(job_, devices->env));
    job_.launch.mutable_env()->insert(variables.begin(), variables.end());
    return absl::OkStatus();
  }

  absl::Status PlanHostJob() {
    if (!services_.settings.allow_host_jobs) {
      return absl::UnavailableError("this agent was not started with --allow-host-jobs");
    }
    job_.launch.set_parent_cgroup(services_.settings.parent_cgroup);
    return job_.spec().engine() ? PlanEngine(*job_.launch.mutable_host_engine()) : absl::OkStatus();
  }

  absl::Status PlanEngine(records::Container& container) {
    ASSIGN_OR_RETURN(container, DescribeEngine(services_, cancelled_));
    return absl::OkStatus();
  }

  absl::Status WriteFiles() {
    RETURN_IF_ERROR(MakeFolders());
    RETURN_IF_ERROR(WriteSource());
    RETURN_IF_ERROR(WriteInputs());
    RETURN_IF_ERROR(AttachCaches());
    return WriteSecretFiles(job_);
  }

  absl::Status MakeFolders() {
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
    RETURN_IF_ERROR(WriteFile(folder.values(), ""));
    // A script may switch to another user before it writes its values.
    if (chmod(folder.values().c_str(), 0666) != 0) return ErrnoError(folder.values().string());
    return absl::OkStatus();
  }

  absl::Status WriteSource() {
    ASSIGN_OR_RETURN(const PathFilter sources, PathFilter::Parse(job_.spec().sources()));
    const Mirrors::Fetch fetch = [this](const v1::FetchSourceRequest& request, const Path& pack) {
      return FetchPack(request, pack);
    };
    for (const v1::Checkout& checkout : job_.spec().checkouts()) {
      const auto write = [&](const git::Repository& mirror) {
        return WriteCheckout(mirror, checkout, sources, job_.folder.workspace(),
                             services_.stores.scratch, cancelled_);
      };
      RETURN_IF_ERROR(Annotate(services_.stores.mirrors.Use(checkout, fetch, cancelled_, write),
                               "the source at " + FilesCommit(checkout).substr(0, 12)));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> FetchPack(const v1::FetchSourceRequest& request,
                                                     const Path& pack) {
    std::vector<std::string> shallow;
    RETURN_IF_ERROR(BlameJobIfGone(Retry(stop_, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const Fd file, OpenFile(pack, O_WRONLY | O_CREAT | O_TRUNC));
      const ByteSink write = [&](absl::string_view bytes) { return WriteAll(file.get(), bytes); };
      ASSIGN_OR_RETURN(shallow, services_.server.FetchSource(request, write, cancelled_));
      return absl::OkStatus();
    })));
    return shallow;
  }

  absl::Status WriteInputs() {
    if (job_.spec().inputs().empty()) return absl::OkStatus();
    Bytes downloaded;
    Bytes held;
    for (const v1::File& file : job_.spec().inputs()) {
      const absl::StatusOr<bool> fetched = WriteInput(file);
      RETURN_IF_ERROR(Annotate(fetched.status(), "the input " + Printable(file.path())));
      (*fetched ? downloaded : held) += Bytes(file.size());
    }
    job_.launch.set_downloaded_bytes(downloaded.count());
    note_(absl::StrCat(Count(job_.spec().inputs_size(), "input file"), ": ",
                       FormatBytes(downloaded), " downloaded, ", FormatBytes(held),
                       " already on this host"));
    return absl::OkStatus();
  }

  absl::StatusOr<bool> WriteInput(const v1::File& file) {
    if (!IsContainedPath(file.path())) return absl::InvalidArgumentError("its path is malformed");
    const Path destination = job_.folder.inputs() / file.path();
    RETURN_IF_ERROR(MakeFolderInside(job_.folder.inputs(), Path(file.path()).parent_path()));
    if (Exists(destination)) return absl::InvalidArgumentError("another input has its path");
    const BlobStore::Download download = [&](const Path& to) {
      return BlameJobIfGone(
          Retry(stop_, [&] { return services_.server.Download(file, to, cancelled_); }));
    };
    return services_.stores.blobs.Get(file, destination, download, cancelled_);
  }

  absl::Status AttachCaches() {
    // By place, so that a cache comes before one inside it.
    std::map<std::string, std::pair<std::string, records::CacheMount>> mounts;
    for (const auto& [name, path] : job_.spec().caches()) {
      const absl::StatusOr<records::CacheMount> mount = PlaceCache(job_, path);
      RETURN_IF_ERROR(Annotate(mount.status(), CacheAsWritten(name)));
      if (!mounts.emplace(mount->target(), std::pair(name, *mount)).second) {
        return absl::InvalidArgumentError("two caches have the path " + Printable(path));
      }
    }
    for (const auto& [target, named] : mounts) {
      RETURN_IF_ERROR(
          Annotate(AttachCache(named.first, named.second), CacheAsWritten(named.first)));
    }
    return absl::OkStatus();
  }

  absl::Status AttachCache(const std::string& name, records::CacheMount mount) {
    RETURN_IF_ERROR(MakeFolderInside(job_.folder.workspace(), mount.workspace_path()));
    v1::HostCache cache;
    cache.set_repository(job_.spec().repository());
    cache.set_scope(job_.spec().scope());
    cache.set_name(name);
    ASSIGN_OR_RETURN(const NamedCaches::Copy copy,
                     services_.stores.caches.Acquire(cache, cancelled_));
    mount.set_folder(copy.folder);
    *job_.launch.add_caches() = mount;
    note_(absl::StrCat(CacheAsWritten(name), " ", Describe(copy.origin)));
    if (job_.spec().has_image()) return absl::OkStatus();
    // Like a mount, the link hides any source that was there.
    RETURN_IF_ERROR(RemoveTree(mount.target()));
    if (symlink(copy.folder.c_str(), mount.target().c_str()) == 0) return absl::OkStatus();
    return ErrnoError("cannot make " + mount.target());
  }

  Job& job_;
  const Services& services_;
  const Note& note_;
  const Interrupt& stop_;
  const Cancelled cancelled_;
};

}  // namespace

absl::Status SetUp(Job& job, const Services& services, const Note& note, const Interrupt& stop) {
  absl::Status status = Preparer(job, services, note, stop).Run();
  return stop.raised() ? stop.Check() : status;
}

absl::StatusOr<records::Container> DescribeEngine(const Services& services,
                                                  const Cancelled& cancelled) {
  Engine* const engine = services.engine;
  if (engine == nullptr) return absl::UnavailableError("this agent has no container engine");
  const absl::StatusOr<bool> rootless = engine->IsRootless(cancelled);
  RETURN_IF_ERROR(Annotate(rootless.status(), engine->name() + " does not work"));
  records::Container container;
  container.set_engine(engine->name());
  container.set_rootless(*rootless);
  *container.mutable_engine_timeout() = ToProto(engine->timeout());
  container.set_instance_id(services.settings.instance_id);
  container.set_state_dir(services.settings.state_dir);
  for (const int port : services.settings.open_host_ports) container.add_open_host_ports(port);
  return container;
}

v1::Outcome SetUpFailure(const absl::Status& error) {
  if (absl::IsCancelled(error)) return Failure(v1::FAILURE_KIND_CANCELLED, "cancelled");
  const bool job_at_fault = absl::IsInvalidArgument(error) || absl::IsFailedPrecondition(error);
  return Failure(job_at_fault ? v1::FAILURE_KIND_SETUP : v1::FAILURE_KIND_HOST_FAULT,
                 std::string(error.message()));
}

}  // namespace buildml::agent
