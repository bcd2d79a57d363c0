#include "agent/runners/pod/shared_folders.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "absl/strings/str_cat.h"
#include "agent/os/files.h"
#include "agent/os/own_process.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/tree_walk.h"

namespace buildml::agent {
namespace {

// The deepest that a mount point may lie in a shared folder.
constexpr int kDeepestMountPoint = 64;

Fd EnterFolder(int parent, const char* name) {
  return Fd(openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

absl::Status MoveEntries(int from, int to, int depth) {
  std::vector<std::string> names;
  errno = ReadFolder(from, [&names](const char* name, bool /*may_be_folder*/) {
    names.emplace_back(name);
    return true;
  });
  if (errno != 0) return ErrnoError("cannot list a folder");
  for (const std::string& name : names) {
    if (renameat2(from, name.c_str(), to, name.c_str(), RENAME_NOREPLACE) == 0) continue;
    if (errno != EEXIST) return ErrnoError("cannot move " + Quote(name));
    const Fd inner_from = EnterFolder(from, name.c_str());
    const Fd inner_to = EnterFolder(to, name.c_str());
    if (!inner_from.valid() || !inner_to.valid()) continue;
    if (depth == kDeepestMountPoint) {
      return absl::InvalidArgumentError(
          absl::StrCat("something is mounted more than ", kDeepestMountPoint, " folders deep"));
    }
    RETURN_IF_ERROR(MoveEntries(inner_from.get(), inner_to.get(), depth + 1));
  }
  struct stat wanted = {};
  if (fstat(from, &wanted) != 0) return ErrnoError("cannot look at a folder");
  // A mount point that the runtime made is root's, and an agent that is not root leaves it so.
  if (fchown(to, wanted.st_uid, wanted.st_gid) == 0) fchmod(to, wanted.st_mode & 07777);
  return absl::OkStatus();
}

// A mount of a file follows no rename, so the file is written in place. The job cannot replace it.
absl::Status ShareSecretFile(const Path& staged, const Path& mounted) {
  if (InspectFile(mounted).value_or(FileInfo()).kind != FileInfo::Kind::kRegular) {
    return absl::UnavailableError(
        "the postStart hook of the agent's container did not make a secret's file before the "
        "job's container started");
  }
  ASSIGN_OR_RETURN(const std::string value, ReadFile(staged));
  RETURN_IF_ERROR(WriteFile(mounted, value));
  return SetFileMode(mounted, 0444);
}

}  // namespace

absl::Status GiveTree(const Path& top, FileOwner owner, const Cancelled& cancelled) {
  absl::Status status;
  const auto give = [&](int folder, const char* name) {
    if (status.ok() && fchownat(folder, name, owner.user, owner.group, AT_SYMLINK_NOFOLLOW) != 0 &&
        errno != ENOENT) {
      status = ErrnoError("cannot change the owner of " + Quote(name));
    }
  };
  const auto visit = [&](int folder, const char* name) {
    if (cancelled()) status = absl::CancelledError("cancelled");
    if (!status.ok()) return WalkStep::kStop;
    const std::optional<FileInfo> info = InspectFileIn(folder, name);
    if (info && info->kind == FileInfo::Kind::kFolder) return WalkStep::kEnter;
    give(folder, name);
    return WalkStep::kNext;
  };
  errno = WalkTree(top, {.visit = visit, .leave = give});
  return errno == 0 || !status.ok() ? status : ErrnoError("cannot read " + top.string());
}

std::optional<uint32_t> UserOwning(const Path& path) {
  struct stat info = {};
  return lstat(path.c_str(), &info) == 0 ? std::optional(info.st_uid) : std::nullopt;
}

absl::Status ShareFolder(const Path& staged, const Path& mounted) {
  ASSIGN_OR_RETURN(const Fd from, OpenFile(staged, O_RDONLY | O_DIRECTORY));
  ASSIGN_OR_RETURN(const Fd to, OpenFile(mounted, O_RDONLY | O_DIRECTORY));
  RETURN_IF_ERROR(MoveEntries(from.get(), to.get(), 0));
  RETURN_IF_ERROR(RemoveTree(staged));
  return Rename(mounted, staged);
}

absl::Status ShareJobFiles(const Job& job, const Path& shared, FileOwner owner,
                           const Cancelled& cancelled) {
  const AttemptFolder& folder = job.folder;
  const auto share = [&shared](const Path& staged) {
    return Annotate(ShareFolder(staged, shared / staged.filename()),
                    absl::StrCat("cannot give the job its ", staged.filename().string()));
  };
  for (const Path& staged :
       {folder.workspace(), folder.inputs(), folder.values_folder(), folder.home()}) {
    if (owner.user != OwnUserId()) {
      RETURN_IF_ERROR(Annotate(GiveTree(staged, owner, cancelled),
                               "cannot give the workspace to the job's user"));
    }
    RETURN_IF_ERROR(share(staged));
  }
  for (const Path& staged : {folder.control(), folder.compile(), folder.id_tokens()}) {
    if (Exists(staged)) RETURN_IF_ERROR(share(staged));
  }
  for (const records::SecretFile& file : job.launch.secret_files()) {
    const Path staged = file.source();
    RETURN_IF_ERROR(ShareSecretFile(staged, shared / "secrets" / staged.filename()));
  }
  return absl::OkStatus();
}

}  // namespace buildml::agent
